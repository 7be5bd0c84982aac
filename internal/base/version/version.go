package version

import (
	"runtime"
	"runtime/debug"

	kubeversion "k8s.io/apimachinery/pkg/version"
)

// The linker sets these in a release.
var release, commit string

// Info names the Kubernetes release whose libraries, and so whose behaviour, the
// server has. Coppice's own release follows the "+", which clients' comparisons ignore.
var Info = func() kubeversion.Info {
	info := kubeversion.Info{
		Major: "1", Minor: "37", GitVersion: "v1.37.2+coppice", GitCommit: commit,
		GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	if release != "" {
		info.GitVersion += "-" + release
	}
	if build, ok := debug.ReadBuildInfo(); ok && commit == "" {
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				info.GitCommit = setting.Value
			}
		}
	}
	return info
}()
