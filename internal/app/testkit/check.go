package testkit

import "testing"

// Check fails the test unless "coppice check" finds no fault. The arguments
// name the store: "--kubeconfig", "--root-directory" or "--etcd-servers" with a value, or a backup file.
func Check(t testing.TB, args ...string) {
	t.Helper()
	if output, err := Coppice(t, append([]string{"check"}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("coppice check: %v\n%.20000s", err, output)
	}
}

// Check is Check for a shard that is running, whether or not it is busy.
func (p *Process) Check() {
	p.t.Helper()
	Check(p.t, "--kubeconfig", p.Kubeconfig)
}
