package gateway

import (
	"bytes"
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

var stored = client.ObjectKey{Namespace: "gpuward", Name: KeysName}

func mustLoad(t *testing.T, kube client.Client) *keys {
	t.Helper()
	k, err := loadKeys(t.Context(), kube, stored.Namespace)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestAReplicaThatLosesTheRaceTakesTheOthersKeys(t *testing.T) {
	kube := fake.NewClientBuilder().Build()
	var winner *keys
	loser := mustLoad(t, interceptor.NewClient(kube, interceptor.Funcs{
		Create: func(ctx context.Context, kube client.WithWatch, object client.Object, options ...client.CreateOption) error {
			winner = mustLoad(t, kube)
			return kube.Create(ctx, object, options...)
		},
	}))
	if _, ok := loser.open("a", winner.sign("a", []byte("task"))); !ok || !loser.certificate.Leaf.Equal(winner.certificate.Leaf) {
		t.Error("the replicas have different keys")
	}
}

func TestEmptyingTheSecretReplacesTheKeysAndPublishesOnlyTheNewCertificate(t *testing.T) {
	kube := fake.NewClientBuilder().Build()
	signed := mustLoad(t, kube).sign("a", []byte("task"))
	var secret corev1.Secret
	var published corev1.ConfigMap
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(kube.Get(t.Context(), stored, &secret))
	secret.Data = nil
	must(kube.Update(t.Context(), &secret))
	if _, ok := mustLoad(t, kube).open("a", signed); ok {
		t.Error("the old signing key still counts")
	}
	must(kube.Get(t.Context(), stored, &secret))
	must(kube.Get(t.Context(), stored, &published))
	if len(published.Data) != 1 || !bytes.Equal([]byte(published.Data[CAKey]), secret.Data[corev1.TLSCertKey]) {
		t.Errorf("the ConfigMap has %v", published.Data)
	}
}

func TestAnIncompleteEndpointIsRefused(t *testing.T) {
	for _, e := range []Endpoint{{Address: "gateway:7234"}, {CAFile: "ca", TokenFile: "token"}, {Address: "gateway", CAFile: "ca", TokenFile: "token"}} {
		if _, err := e.ClientOptions(); err == nil {
			t.Errorf("%+v was accepted", e)
		}
	}
}
