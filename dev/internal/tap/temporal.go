package tap

import (
	"net"
	"path"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Temporal relays every call to the server at this address. A poll counts as a write, since it takes a task.
func Temporal(address string) (*Tap, error) {
	reconnect := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1, MaxDelay: 100 * time.Millisecond}
	server, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		server.Close()
		return nil, err
	}
	t := &Tap{Address: listener.Addr().String(), calls: map[string]int{}}
	front := grpc.NewServer(
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return t.relay(server, stream) }))
	go front.Serve(listener) //nolint:errcheck // it ends with Close
	t.Close = func() {
		front.Stop()
		server.Close()
	}
	return t, nil
}

// relay reads each message as an Empty, which keeps the fields that it does not know.
func (t *Tap) relay(server *grpc.ClientConn, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	headers, _ := metadata.FromIncomingContext(stream.Context())
	name := path.Base(method)
	t.count(name)
	var request, reply emptypb.Empty
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	if err := server.Invoke(metadata.NewOutgoingContext(stream.Context(), headers), method, &request, &reply); err != nil {
		return err
	}
	if !strings.HasPrefix(name, "Get") && !strings.HasPrefix(name, "Describe") && !strings.HasPrefix(name, "List") && t.loses() {
		return status.Error(codes.Unavailable, "the reply was lost")
	}
	return stream.SendMsg(&reply)
}
