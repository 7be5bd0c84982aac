package coppicetest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"

	"github.com/coppice-dev/coppice/internal/app/server"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// spread adds a shard that takes all new workspaces, and a proxy in front.
func (s *Server) spread(directory string, flags []string) error {
	shardFlags, _, errShard := invite(directory, joinfile.ID{Role: joinfile.Shard, Name: "alpha"})
	proxyFlags, front, errProxy := invite(directory, joinfile.ID{Role: joinfile.Proxy, Name: "front"})
	err := errors.Join(errShard, errProxy)
	if err != nil {
		return err
	}
	if s.home, err = s.startShard(slices.Concat(shardFlags, flags, []string{
		"--etcd-prefix", "/coppice-alpha", "--shard-external-url", front,
	})); err != nil {
		return err
	}
	client, err := discovery.NewDiscoveryClientForConfig(s.Config("root"))
	if err != nil {
		return err
	}
	err = client.RESTClient().Patch(types.MergePatchType).AbsPath("/apis/core.kcp.io/v1alpha1/shards/root").
		Body([]byte(`{"metadata": {"annotations": {"experimental.core.kcp.io/unschedulable": "true"}}}`)).Do(context.Background()).Error()
	if err != nil {
		return err
	}

	var options server.ProxyOptions
	if err := parse(options.AddFlags, proxyFlags); err != nil {
		return err
	}
	proxy, err := server.StartProxy(context.Background(), options)
	if err == nil {
		s.running, s.front = append(s.running, proxy), proxy.URL
	}
	return err
}

// invite returns the flags and the URL of a member on a free port.
func invite(directory string, id joinfile.ID) (flags []string, url string, _ error) {
	authorities, rootURL, err := joinfile.Load(directory)
	if err != nil {
		return nil, "", err
	}
	probe, err := (&net.ListenConfig{}).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", err
	}
	if err := probe.Close(); err != nil {
		return nil, "", err
	}
	file, err := authorities.Invite(joinfile.Invitation{ID: id, URL: fmt.Sprint("https://", probe.Addr()), RootURL: rootURL})
	if err != nil {
		return nil, "", err
	}
	text, err := file.Marshal()
	if err != nil {
		return nil, "", err
	}
	path := filepath.Join(directory, id.Name+".join")
	return []string{
		"--join", path, "--root-directory", filepath.Join(directory, id.Name), "--client-ca-file", clientCAFile(directory),
	}, file.URL, fileutil.WritePrivate(path, text)
}

// direct sends straight to a shard what no proxy passes on: requests across workspaces, and those of system:masters.
type direct struct {
	*Server
	next http.RoundTripper
}

var inRoot = regexp.MustCompile(`^/clusters/root(/|$)`)

func (d direct) RoundTrip(req *http.Request) (*http.Response, error) {
	const master = "shard-admin"
	isMaster := req.Header.Get("Authorization") == "Bearer "+d.home.kubeconfig.AuthInfos[master].Token
	if !isMaster && (!strings.Contains(req.URL.Path, "/clusters/*") || "https://"+req.URL.Host != d.front) {
		return d.next.RoundTrip(req)
	}
	to := d.home
	req = req.Clone(req.Context())
	if isMaster && inRoot.MatchString(req.URL.Path) {
		to = d.root
		req.Header.Set("Authorization", "Bearer "+to.kubeconfig.AuthInfos[master].Token)
	}
	req.URL.Host = strings.TrimPrefix(to.url, "https://")
	return d.next.RoundTrip(req)
}
