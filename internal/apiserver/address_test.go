package apiserver

import (
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// FuzzAddress demands that a URL's parts add up to the URL, so that authorization, routing and the audit log speak of the same request.
func FuzzAddress(f *testing.F) {
	for _, seed := range []string{
		"/", "/api/v1", "/clusters/", "/clusters/root", "/clusters/*/api/v1/secrets",
		"/clusters/root:a/clusters/b/api", "/clusters/root/../b", "//clusters/root",
		"/clusters/user:a%2Fb/api", "/services/", "/services/none/clusters/a",
		"/services/two/root/x/clusters/*/apis", "/services/two/clusters/a/clusters/b",
		"/services/two//clusters/a", "/services/one/x/services/one/y/clusters/a", "/clusters/a/services/one/x/clusters/b",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, url string) {
		var opened []string
		open := func(parameters []string) (VirtualWorkspace, error) {
			opened = parameters
			return nil, nil
		}
		services := map[string]VirtualService{"one": {[]string{"a"}, open}, "two": {[]string{"a", "b"}, open}}
		parsed, err := (&front{services: services}).parseAddress(url)
		if err != nil {
			if status, ok := err.(apierrors.APIStatus); !ok ||
				(status.Status().Code != http.StatusBadRequest && status.Status().Code != http.StatusNotFound) {
				t.Fatalf("%q gets %v", url, err)
			}
			return
		}
		if parsed.path == "" {
			if parsed.rest != url || parsed.service != "" || strings.HasPrefix(url, clustersPrefix) ||
				strings.HasPrefix(url, servicesPrefix) {
				t.Fatalf("%q names no workspace: %+v", url, parsed)
			}
			return
		}
		if _, err := logicalcluster.ParsePath(string(parsed.path)); err != nil ||
			strings.Contains(string(parsed.path), "/") || !strings.HasPrefix(parsed.rest, "/") {
			t.Fatalf("%q gives %+v: %v", url, parsed, err)
		}
		if whole := parsed.service + clustersPrefix + string(parsed.path) + parsed.rest; whole != url &&
			(whole != url+"/" || parsed.rest != "/") {
			t.Fatalf("the parts of %q add up to %q", url, whole)
		}
		if name, _, _ := strings.Cut(strings.TrimPrefix(parsed.service, servicesPrefix),
			"/"); len(opened) != len(services[name].Parameters) ||
			(name != "" && parsed.service != servicesPrefix+name+"/"+strings.Join(opened, "/")) {
			t.Fatalf("%q opened %q with %q", url, parsed.service, opened)
		}
	})
}
