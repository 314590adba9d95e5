// Package dev runs gpuward on one machine, for the demo and the tests. etcd, Kubernetes, Temporal,
// the controller and the agents are real. Hardware, kubelets, NVCRE and the registry are simulated.
//
// It is no API for other programs.
package dev

import (
	"context"
	"io"

	"github.com/gpuward/gpuward/dev/internal/checker"
	"github.com/gpuward/gpuward/dev/internal/demo"
	"github.com/gpuward/gpuward/dev/internal/fakebmc"
	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/dev/internal/fakeregistry"
	"github.com/gpuward/gpuward/dev/internal/fakesys"
	"github.com/gpuward/gpuward/dev/internal/kubelet"
	"github.com/gpuward/gpuward/dev/internal/lab"
	"github.com/gpuward/gpuward/dev/internal/nvcre"
	"github.com/gpuward/gpuward/dev/internal/plane"
	"github.com/gpuward/gpuward/dev/internal/proc"
	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/dev/internal/tap"
	"github.com/gpuward/gpuward/dev/internal/trace"
)

// Demo plays the stories with this gpuward binary. Unless exit is set, it then stays up until ctx ends.
func Demo(ctx context.Context, binary string, exit bool, out io.Writer) error {
	return demo.Run(ctx, binary, exit, out)
}

// The parts that the end-to-end tests use.
type (
	// Lab is a running cluster.
	Lab = lab.Lab
	// Servers says what runs beside etcd and the API server.
	Servers = plane.Options
	// Controller is one controller process.
	Controller = lab.Controller
	// Process describes a child that cannot outlive the test.
	Process = proc.Spec
	// Machine is a simulated host and its kubelet.
	Machine = lab.Machine
	// Host is a simulated host without a kubelet.
	Host = simhost.Host
	// Tap counts the calls to a server, and loses replies.
	Tap = tap.Tap
	// Checker judges a pool by its hosts' own truth.
	Checker = checker.Checker
	// Bounds are what it holds the pool to.
	Bounds = checker.Bounds
	// Fault is what it is told of a fault.
	Fault = checker.Fault
	// Violation is a rule that was broken.
	Violation = checker.Violation
	// Outage is one stretch of a fault trace in which a server was out.
	Outage = trace.Outage
	// Hardware describes a simulated host.
	Hardware = simhost.Options
	// Kubelet reports on one Node.
	Kubelet = kubelet.Node
	// Registration is a Node as it joins.
	Registration = kubelet.Registration
	// Status is what a kubelet posts.
	Status = kubelet.Status
	// JobResult is the fate of a Job's pod.
	JobResult = kubelet.Result
	// Result is a Certification as a test wants it to stand.
	Result = nvcre.Result
	// Category is one test of a Certification.
	Category = nvcre.Category
	// State is how far a Certification has come.
	State = nvcre.State
	// Failure is a row of a category's failed list.
	Failure = nvcre.Failure
	// Verdict is how the stand-in for NVCRE lets a test go. The zero value passes.
	Verdict = nvcre.Verdict
	// Registry stands in for the control plane with which hosts enroll.
	Registry = fakeregistry.Registry
	// Stock is what the registry has in one zone.
	Stock = fakeregistry.Stock
	// StockHost is one of its hosts.
	StockHost = fakeregistry.Host
	// StockClient is one of its clients.
	StockClient = fakeregistry.Client
	// BMC stands in for one.
	BMC = fakebmc.BMC
	// BMCOptions describe it.
	BMCOptions = fakebmc.Options
)

// Values for those parts.
const (
	Incurable = simhost.Nothing
	Start     = simhost.Start
	Enroll    = simhost.Enroll
	SaveToken = simhost.SaveToken

	MarksAnnotation = checker.MarksAnnotation

	JobSucceeds = kubelet.Succeed
	JobFails    = kubelet.Fail
	JobRuns     = kubelet.KeepRunning

	Mint            = fakeregistry.Mint
	Revoke          = fakeregistry.Revoke
	ListHosts       = fakeregistry.ListHosts
	Timeout         = fakeregistry.Timeout
	LostReply       = fakeregistry.LostReply
	TooManyRequests = fakeregistry.TooManyRequests
	ServerError     = fakeregistry.ServerError
)

// Makers of those parts.
var (
	Fail          = nvcre.Fail
	Skip          = nvcre.Skip
	Hang          = nvcre.Hang
	StartRegistry = fakeregistry.Start
	InstallCRD    = plane.InstallCRD
	FreePorts     = proc.FreePorts
	StartProcess  = proc.Start
	NewHost       = simhost.New
	TapKubernetes = tap.Kubernetes
	TapTemporal   = tap.Temporal
	Persist       = lab.Persist
	NewChecker    = checker.New
	ForeignMarks  = checker.ForeignMarks
	ReadTrace     = trace.Read
	PlotTrace     = trace.Plot
	CountOutages  = trace.Count
	AMDGPU        = fakesys.AMDGPU
	MakeGPUs      = fakenvml.GPUs
	StartBMC      = fakebmc.Start
	Vendors       = fakebmc.Vendors
	FitLemons     = trace.FitLemons
	PredictLemons = trace.Predict
)

// StartLab starts the servers in a folder. Controllers and agents will run this gpuward binary.
func StartLab(ctx context.Context, binary string, servers Servers) (*Lab, error) {
	return lab.Start(ctx, lab.Options{Plane: servers, Binary: binary})
}
