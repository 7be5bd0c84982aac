package server

import (
	"io"
	"os"

	"google.golang.org/grpc/grpclog"
)

// gRPC warns of each attempt to reconnect to etcd, and our own errors already
// name the cause. This must run after the libraries have set their logger.
func init() { grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr)) }
