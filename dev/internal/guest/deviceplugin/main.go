// Command deviceplugin offers the kubelet eight GPUs that do not exist. It runs as a pod in the guest.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

const (
	gpus   = 8
	socket = "gpu.sock"
)

func main() { log.Fatal(serve()) }

func serve() error {
	path := filepath.Join(api.DevicePluginPath, socket)
	_ = os.Remove(path) // an earlier container's
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	server, ended := grpc.NewServer(), make(chan error)
	api.RegisterDevicePluginServer(server, plugin{})
	go func() { ended <- server.Serve(listener) }()

	kubelet, err := grpc.NewClient("unix://"+api.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	request := &api.RegisterRequest{Version: api.Version, Endpoint: socket, ResourceName: "nvidia.com/gpu"}
	if _, err := api.NewRegistrationClient(kubelet).Register(context.Background(), request, grpc.WaitForReady(true)); err != nil {
		return err
	}
	return <-ended
}

type plugin struct {
	api.UnimplementedDevicePluginServer
}

func (plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (plugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	list := &api.ListAndWatchResponse{}
	for i := range gpus {
		list.Devices = append(list.Devices, &api.Device{ID: fmt.Sprint("gpu-", i), Health: api.Healthy})
	}
	if err := stream.Send(list); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (plugin) Allocate(_ context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	response := &api.AllocateResponse{}
	for range request.GetContainerRequests() {
		response.ContainerResponses = append(response.ContainerResponses, &api.ContainerAllocateResponse{})
	}
	return response, nil
}
