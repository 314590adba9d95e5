package tests

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// play does for a pod's one container what a kubelet would: it gets tokens, and lays volumes out.
// It returns the arguments and variables, with the paths of the mounts replaced.
func (c *cluster) play(ctx context.Context, pod *corev1.Pod) (args, env []string, err error) {
	if err := c.mount(ctx, pod.Spec); err != nil {
		return nil, nil, err
	}
	dir, err := os.MkdirTemp(c.release.dir, "pod-")
	if err != nil {
		return nil, nil, err
	}
	container, folders := pod.Spec.Containers[0], map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.ConfigMap != nil:
			folders[volume.Name] = filepath.Join(c.release.dir, volume.ConfigMap.Name)
		case volume.Projected != nil:
			source := volume.Projected.Sources[0].ServiceAccountToken
			token, failed := c.token(ctx, pod, source.Audience)
			folders[volume.Name], err = dir, errors.Join(err, failed, os.WriteFile(filepath.Join(dir, source.Path), []byte(token), 0o600))
		}
	}
	var paths []string
	for _, mount := range container.VolumeMounts {
		if folder, ok := folders[mount.Name]; ok {
			paths = append(paths, "="+mount.MountPath+"/", "="+folder+"/")
		}
	}
	for _, arg := range container.Args {
		args = append(args, strings.NewReplacer(paths...).Replace(arg))
	}
	for _, v := range container.Env {
		if from := v.ValueFrom; from != nil && from.FieldRef != nil && from.FieldRef.FieldPath == "spec.nodeName" {
			v.Value = pod.Spec.NodeName
		}
		env = append(env, v.Name+"="+v.Value)
	}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	return args, append(env, "KUBECONFIG="+kubeconfig), errors.Join(err, c.writeKubeconfig(ctx, pod, kubeconfig))
}

// mount writes the pod's ConfigMaps to folders that all pods share.
func (c *cluster) mount(ctx context.Context, pod corev1.PodSpec) error {
	c.release.mu.Lock()
	defer c.release.mu.Unlock()
	err := os.MkdirAll(c.release.dir, 0o700)
	for _, volume := range pod.Volumes {
		if volume.ConfigMap == nil {
			continue
		}
		var configMap corev1.ConfigMap
		folder := filepath.Join(c.release.dir, volume.ConfigMap.Name)
		err = errors.Join(err, os.MkdirAll(folder, 0o700), c.Kube.Get(ctx, client.ObjectKey{Namespace: home, Name: volume.ConfigMap.Name}, &configMap))
		for name, content := range configMap.Data {
			path := filepath.Join(folder, name)
			err = errors.Join(err, os.WriteFile(path+".new", []byte(content), 0o600), os.Rename(path+".new", path))
		}
	}
	return err
}

// token is bound to the pod, if that is a stored one.
func (c *cluster) token(ctx context.Context, pod *corev1.Pod, audiences ...string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
	if pod.UID != "" {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: pod.Spec.ServiceAccountName}}
	err := c.Kube.SubResource("token").Create(ctx, account, request)
	return request.Status.Token, err
}

func (c *cluster) writeKubeconfig(ctx context.Context, pod *corev1.Pod, path string) error {
	token, err := c.token(ctx, pod)
	if err != nil {
		return err
	}
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"pod": {Server: cmp.Or(c.release.apiServer, c.Config.Host), CertificateAuthorityData: c.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"pod": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"pod": {Cluster: "pod", AuthInfo: "pod"}},
		CurrentContext: "pod",
	}, path)
}
