package plane

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gpuward/gpuward/dev/internal/proc"
	"github.com/gpuward/gpuward/dev/internal/tools"
)

// Indexes into Temporal's ports. Its internal services pick their own, on the frontend's IP.
const (
	frontendPort = iota
	httpPort
	metricsPort
	uiPort
	temporalPorts
)

var dynamicConfig = []string{
	// The defaults protect a shared server, and would throttle a whole fleet that joins at once.
	"frontend.rps=100000",
	"frontend.namespaceRPS=100000",
	"frontend.namespaceRPS.visibility=10000",
	"frontend.namespaceCount=20000",
	"frontend.persistenceMaxQPS=100000",
	"history.rps=100000",
	"history.persistenceMaxQPS=100000",
	"matching.rps=100000",
	"matching.persistenceMaxQPS=100000",
	// A new search attribute is unknown until these caches have seen it.
	"system.forceSearchAttributesCacheRefreshOnRead=true",
	`system.namespaceCacheRefreshInterval="100ms"`,
}

func (p *Plane) firstStartTemporal(ctx context.Context) (err error) {
	if p.opts.NoTemporal {
		err = p.temporal.pickPorts()
	} else {
		err = p.temporal.start(ctx)
	}
	if err != nil {
		return err
	}
	p.TemporalAddress, p.TemporalMetrics = p.temporal.address(), "http://"+proc.Loopback(p.temporal.ports[metricsPort])+"/metrics"
	if p.opts.UI {
		p.UIURL = "http://" + proc.Loopback(p.temporal.ports[uiPort])
	}
	return nil
}

func (p *Plane) newTemporal() *server {
	return &server{
		plane: p, tool: tools.Temporal, portCount: temporalPorts, args: p.temporalArgs,
		env: []string{lessGC}, probe: probeTemporal,
	}
}

func (p *Plane) temporalArgs(ports []int) []string {
	args := []string{
		"server", "start-dev", "--ip=127.0.0.1",
		"--env-file", os.DevNull, // ignored if written with an equals sign
		"--port=" + strconv.Itoa(ports[frontendPort]),
		"--http-port=" + strconv.Itoa(ports[httpPort]),
		"--metrics-port=" + strconv.Itoa(ports[metricsPort]),
		"--db-filename=" + p.path("temporal.db"),
		"--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=NORMAL",
		"--dynamic-config-value=frontend.enableServerVersionCheck=false", // it would call its makers
	}
	if p.opts.UI {
		args = append(args, "--ui-port="+strconv.Itoa(ports[uiPort]))
	} else {
		args = append(args, "--headless")
	}
	if p.opts.DefaultSettings {
		return append(args, p.opts.TemporalArgs...)
	}
	for _, value := range dynamicConfig {
		args = append(args, "--dynamic-config-value="+value)
	}
	if !p.opts.DefaultPartitions {
		args = append(args, "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
			"--dynamic-config-value=matching.numTaskqueueWritePartitions=1")
	}
	return append(args, p.opts.TemporalArgs...)
}

func probeTemporal(ctx context.Context, ports []int, process *proc.Process) error {
	// Temporal has no certificate to be known by. Its banner shows that the ports are its own.
	if !strings.Contains(process.Output(), ":"+strconv.Itoa(ports[metricsPort])+"/metrics") {
		return errors.New("it has not printed its addresses")
	}
	conn, err := grpc.NewClient(proc.Loopback(ports[frontendPort]), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	request := &workflowservice.DescribeNamespaceRequest{Namespace: TemporalNamespace}
	_, err = workflowservice.NewWorkflowServiceClient(conn).DescribeNamespace(ctx, request)
	return err
}
