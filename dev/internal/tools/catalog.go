package tools

import "runtime"

// The programs that Find knows.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	Scheduler         = "kube-scheduler"
	ControllerManager = "kube-controller-manager"
	Kubectl           = "kubectl"
	Kubelet           = "kubelet"
	KubeProxy         = "kube-proxy"
	Temporal          = "temporal"
	Helm              = "helm"
	GolangciLint      = "golangci-lint"
	Prometheus        = "prometheus"
	Promtool          = "promtool"
)

const (
	etcdVersion       = "3.4.16"
	kubernetesVersion = "1.34.3"
	temporalVersion   = "1.7.0"
	helmVersion       = "4.2.0"
	lintVersion       = "2.12.2"
	prometheusVersion = "2.34.0"
)

// tool says where a program comes from when it is not on PATH.
type tool struct {
	name, version string
	condaPackage  string
	base          string // the maker's release folder, without the scheme
	asset, sums   string // files in that folder
	member        string // the program's path in the asset; empty if the asset is the program
}

func catalog() []tool {
	const arch = runtime.GOARCH
	etcd := "etcd-v" + etcdVersion + "-linux-" + arch
	helm := "helm-v" + helmVersion + "-linux-" + arch + ".tar.gz"
	lint := "golangci-lint-" + lintVersion
	return []tool{
		{
			name: Etcd, version: etcdVersion, condaPackage: "etcd",
			base:  "github.com/etcd-io/etcd/releases/download/v" + etcdVersion,
			asset: etcd + ".tar.gz", sums: "SHA256SUMS", member: etcd + "/etcd",
		},
		kubernetes(APIServer, "kubernetes-server"),
		kubernetes(Scheduler, "kubernetes-server"),
		kubernetes(ControllerManager, "kubernetes-server"),
		kubernetes(Kubectl, "kubernetes-client"),
		kubernetes(Kubelet, "kubernetes-node"),
		kubernetes(KubeProxy, "kubernetes-node"),
		prometheus(Prometheus, "prometheus"),
		prometheus(Promtool, ""), // conda-forge's package lacks it
		{
			name: Temporal, version: temporalVersion, condaPackage: "temporalio-cli",
			base:  "github.com/temporalio/cli/releases/download/v" + temporalVersion,
			asset: "temporal_cli_" + temporalVersion + "_linux_" + arch + ".tar.gz", sums: "checksums.txt", member: "temporal",
		},
		{
			name: Helm, version: helmVersion, condaPackage: "kubernetes-helm",
			base:  "get.helm.sh",
			asset: helm, sums: helm + ".sha256sum", member: "linux-" + arch + "/helm",
		},
		{
			name: GolangciLint, version: lintVersion, condaPackage: "golangci-lint",
			base:  "github.com/golangci/golangci-lint/releases/download/v" + lintVersion,
			asset: lint + "-linux-" + arch + ".tar.gz", sums: lint + "-checksums.txt", member: lint + "-linux-" + arch + "/golangci-lint",
		},
	}
}

func prometheus(name, condaPackage string) tool {
	folder := "prometheus-" + prometheusVersion + ".linux-" + runtime.GOARCH
	return tool{
		name: name, version: prometheusVersion, condaPackage: condaPackage,
		base:  "github.com/prometheus/prometheus/releases/download/v" + prometheusVersion,
		asset: folder + ".tar.gz", sums: "sha256sums.txt", member: folder + "/" + name,
	}
}

func kubernetes(name, condaPackage string) tool {
	return tool{
		name: name, version: kubernetesVersion, condaPackage: condaPackage,
		base:  "dl.k8s.io/release/v" + kubernetesVersion + "/bin/linux/" + runtime.GOARCH,
		asset: name, sums: name + ".sha256",
	}
}
