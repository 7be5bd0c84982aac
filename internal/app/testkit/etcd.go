package testkit

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

// StartEtcd starts an etcd that is reached over gRPC, as an external one is, and returns its URL.
func StartEtcd(directory string, options ...grpc.ServerOption) (address string, stop func(), err error) {
	return startEtcd(embed.NewConfig(), directory, options)
}

func startEtcd(config *embed.Config, directory string, options []grpc.ServerOption) (address string, stop func(), err error) {
	config.Dir = directory
	scheme := "http"
	if !config.ClientTLSInfo.Empty() {
		scheme = "https"
	}
	config.ListenClientUrls, config.ListenPeerUrls = []url.URL{{Scheme: scheme, Host: "127.0.0.1:0"}}, nil
	config.GRPCAdditionalServerOptions = options
	config.TickMs, config.ElectionMs = 20, 100
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	member, err := embed.StartEtcd(config)
	if err != nil {
		return "", nil, err
	}
	select {
	case <-member.Server.ReadyNotify():
		return scheme + "://" + member.Clients[0].Addr().String(), member.Close, nil
	case <-member.Server.StopNotify():
		member.Close()
		return "", nil, errors.New("etcd stopped while starting")
	}
}

// Etcd is StartEtcd for one test.
func Etcd(t testing.TB, options ...grpc.ServerOption) string {
	t.Helper()
	address, stop, err := StartEtcd(t.TempDir(), options...)
	Must(t, err)
	t.Cleanup(stop)
	return address
}

// EtcdWithQuota is Etcd with a quota in bytes.
func EtcdWithQuota(t testing.TB, quota int64) string {
	t.Helper()
	return EtcdWith(t, func(config *embed.Config) { config.QuotaBackendBytes = quota })
}

// EtcdWith is Etcd with other settings.
func EtcdWith(t testing.TB, change func(*embed.Config)) string {
	t.Helper()
	config := embed.NewConfig()
	change(config)
	address, stop, err := startEtcd(config, t.TempDir(), nil)
	Must(t, err)
	t.Cleanup(stop)
	return address
}

// WithEngine calls run with the flags that choose the shared server's etcd: none,
// or those of an external one if COPPICE_TEST_ETCD is "external". It is for TestMain.
func WithEngine(run func(flags ...string) int) int {
	if os.Getenv("COPPICE_TEST_ETCD") != "external" {
		return run()
	}
	code := 1
	directory, err := os.MkdirTemp("", "etcd")
	if err == nil {
		address, stop, startErr := StartEtcd(directory)
		if startErr == nil {
			code = run("--etcd-servers", address)
			stop()
		}
		err = errors.Join(startErr, os.RemoveAll(directory))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the external etcd:", err)
		return 1
	}
	return code
}
