package cli

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing/fstest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/gpuward/gpuward/activities/host"
	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/ops/incidents"
)

// bundle has a vendor's files by name, and says what is missing.
type bundle struct {
	files fstest.MapFS
	gaps  []string
}

func (b *bundle) add(name string, data []byte) {
	b.files[name] = &fstest.MapFile{Data: data, Mode: 0o644, ModTime: time.Now()}
}

func (b *bundle) print(name string, as format, value any, forPeople func(*page)) {
	var out bytes.Buffer
	_ = as.print(&out, value, forPeople) // plain data, into memory
	b.add(name, out.Bytes())
}

func (o *evidenceOptions) writeBundle(ctx context.Context, dossier status.Dossier) error {
	b, id := &bundle{files: fstest.MapFS{}}, cmp.Or(o.incident, dossier.Incident)
	all, err := incidents.Find(ctx, o.kube, incidents.Filter{})
	if err != nil {
		b.gaps = append(b.gaps, err.Error())
	}
	var serials []string
	saved := slices.DeleteFunc(dossier.Evidence, func(e status.Evidence) bool { return e.Incident != id })
	for i, e := range slices.Backward(saved) {
		name := fmt.Sprint("evidence-", len(saved)-i)
		b.print(name+".json", formatJSON, e, nil)
		b.print(name+".txt", formatWide, nil, func(p *page) { printEvidence(p, e) })
		for _, gpu := range e.GPUs {
			serials = append(serials, cmp.Or(gpu.Serial, gpu.UUID))
		}
	}
	known := b.addIncidents(all, dossier.Node, id, serials)
	if !known && len(saved) == 0 && (o.incident != "" || !o.collect) {
		return fmt.Errorf("node %s has no such incident; gpuward incidents --node %[1]s lists them, and --collect takes fresh readings", dossier.Node)
	} else if len(saved) == 0 {
		b.gaps = append(b.gaps, "no evidence was saved of this incident, and that of other incidents is left out")
	}
	if o.collect {
		o.addFresh(ctx, b, dossier.Node)
	}
	missing := cmp.Or(strings.Join(b.gaps, "; "), "nothing")
	b.add("README.txt", fmt.Appendf(nil, "Node: %s\nIncident: %s\nMissing: %s\n", dossier.Node, cmp.Or(id, "none"), missing))
	for _, gap := range b.gaps {
		o.cmd.PrintErrln("warning:", plain(gap))
	}
	if err := b.write(o.bundle); err != nil {
		return fmt.Errorf("cannot write --bundle: %w", err)
	}
	return o.finish(resultOf("node", dossier.Node, fmt.Sprintf("wrote %d files to %s", len(b.files), o.bundle), nil))
}

// addIncidents leaves the pods out, which are no vendor's business. It goes by all the node's serials if no fault names a GPU.
func (b *bundle) addIncidents(all []incidents.Incident, node, id string, serials []string) (known bool) {
	for i := range all {
		all[i].Pods = nil
	}
	if at := slices.IndexFunc(all, func(i incidents.Incident) bool { return i.ID == id && i.Node == node }); at >= 0 {
		this := &all[at]
		b.print("incident.json", formatJSON, this, nil)
		b.print("incident.txt", formatWide, nil, func(p *page) { printIncident(p, this) })
		var blamed []string
		for _, gpu := range this.GPUs {
			serials = append(serials, gpu.Serial)
			if this.Blames([]string{gpu.Serial}) {
				blamed = append(blamed, gpu.Serial)
			}
		}
		if len(blamed) > 0 {
			serials = blamed
		}
		all, known = all[at+1:], true
	}
	b.print("earlier-incidents.json", formatJSON, slices.DeleteFunc(all, func(i incidents.Incident) bool { return !i.Blames(serials) }), nil)
	return known
}

// write never replaces a file.
func (b *bundle) write(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	packed := gzip.NewWriter(file)
	archive := tar.NewWriter(packed)
	return errors.Join(archive.AddFS(b.files), archive.Close(), packed.Close(), file.Close())
}

// addFresh runs the agent's binary in its pod, as kubectl exec does, so that nothing passes through Temporal.
func (o *evidenceOptions) addFresh(ctx context.Context, b *bundle, node string) {
	var pods corev1.PodList
	err := o.kube.List(ctx, &pods, client.InNamespace(o.namespace), client.MatchingFields{"spec.nodeName": node, "status.phase": "Running"},
		client.MatchingLabels{objects.LabelName: objects.Application, "app.kubernetes.io/component": "agent"})
	if err != nil || len(pods.Items) == 0 {
		b.gaps = append(b.gaps, fmt.Sprint("nothing fresh was collected: ", cmp.Or(err, errors.New("no agent's pod runs on the node"))))
		return
	}
	for _, part := range [][2]string{{host.CollectReadings, "fresh/readings.json"}, {host.CollectCommand, "fresh/command.out"}} {
		output, err := o.collectFrom(ctx, &pods.Items[0], part[0])
		if len(output) > 0 {
			b.add(part[1], output)
		}
		if err != nil {
			b.gaps = append(b.gaps, part[1]+": "+err.Error())
		}
	}
}

func (o *evidenceOptions) collectFrom(ctx context.Context, pod *corev1.Pod, part string) ([]byte, error) {
	config := rest.CopyConfig(o.config)
	config.Timeout = 0 // the agent's configuration has the command's
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	agent := pod.Spec.Containers[0]
	options := &corev1.PodExecOptions{
		Container: agent.Name, Stdout: true, Stderr: true, Command: slices.Concat([]string{"gpuward"}, agent.Args, []string{"--collect=" + part}),
	}
	address := core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
		VersionedParams(options, scheme.ParameterCodec)
	executor, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, address.URL().String())
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{
		Stdout: &command.Capped{To: &stdout, Room: host.MaxCollected}, Stderr: &command.Capped{To: &stderr, Room: 1 << 10},
	})
	if err != nil && stderr.Len() > 0 {
		err = errors.New(strings.TrimSpace(stderr.String()))
	}
	return stdout.Bytes(), err
}
