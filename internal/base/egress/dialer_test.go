package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

// fakeNetwork resolves and connects without touching a socket.
type fakeNetwork struct {
	names  map[string][]string
	down   []string
	dialed []string
}

func (n *fakeNetwork) dialer(t *testing.T, allow, deny string, etcd ...string) *Dialer {
	t.Helper()
	rule, err := ParseRule(strings.Fields(allow), strings.Fields(deny))
	if err != nil {
		t.Fatal(err)
	}
	return &Dialer{Rule: rule, Etcd: etcd, Lookup: n.lookup, Connect: n.connect}
}

func (n *fakeNetwork) lookup(_ context.Context, _, host string) (addresses []netip.Addr, err error) {
	if n.names[host] == nil {
		return nil, &net.DNSError{Name: host, IsNotFound: host != "timeout.test"}
	}
	for _, text := range n.names[host] {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	return addresses, nil
}

func (n *fakeNetwork) connect(_ context.Context, _, address string) (net.Conn, error) {
	n.dialed = append(n.dialed, address)
	if slices.Contains(n.down, address) {
		return nil, errors.New("connection refused")
	}
	return &net.TCPConn{}, nil
}

func TestRule(t *testing.T) {
	const permitted, everything = "", "0.0.0.0/0 ::/0"
	for _, c := range []struct{ target, allow, deny, refusal string }{
		{"203.0.113.7:443", "", "", permitted},
		{"10.1.2.3:443", "", "", "private"},
		{"172.20.0.1:443", "", "", "private"},
		{"[::ffff:192.168.1.1]:443", "", "", "private"},
		{"100.64.0.1:443", "", "", "private"},
		{"[fd12::1]:443", "", "", "private"},
		{"[64:ff9b::a01:203]:443", "", "", "private"},
		{"[2002:a01:203::1]:443", "", "", "private"},
		{"[2001:db8::1]:443", "", "", permitted},
		{"127.8.9.1:443", "", "", "loopback"},
		{"[::1]:443", "", "", "loopback"},
		{"[::ffff:127.0.0.1]:443", "", "", "loopback"},
		{"[64:ff9b::7f00:1]:443", "", "", "loopback"},
		{"local.test:443", "", "", "loopback"},
		{"169.254.169.254:443", "", "", "link-local"},
		{"[fe80::1%eth0]:443", "", "", "link-local"},
		{"[fd00:ec2::254]:443", "", "", "link-local"},
		{"0.0.0.0:443", everything, "", "unspecified"},
		{"0.1.2.3:443", "", "", "unspecified"},
		{"[::]:443", "", "", "unspecified"},
		{"[::ffff:0.0.0.0]:443", "", "", "unspecified"},

		{"127.0.0.1:443", "127.0.0.0/8", "", permitted},
		{"local.test:443", "::ffff:127.0.0.0/104", "", permitted},
		{"[::1]:443", "127.0.0.0/8", "", "loopback"},
		{"10.1.2.3:443", "", "10.0.0.0/8", DenyFlag},
		{"[::ffff:10.1.2.3]:443", "", "10.0.0.0/8", DenyFlag},
		{"[fe80::1%eth0]:443", everything, "fe80::/10", DenyFlag},
		{"10.1.2.3:443", "10.1.0.0/16", "10.0.0.0/8", permitted},
		{"10.1.2.3:443", "10.0.0.0/8", "10.1.0.0/16", DenyFlag},
		{"10.1.2.3:443", "10.0.0.0/8", "10.0.0.0/8", DenyFlag},
		{"203.0.113.7:443", "10.0.0.0/8", everything, DenyFlag},

		{"10.9.0.1:2379", everything, "", "belongs to the server"},
		{"[::ffff:10.9.0.2]:2379", "10.9.0.2/32", "", "belongs to the server"},
		{"127.0.0.2:12379", "127.0.0.0/8", "", "belongs to the server"},
		{"10.9.0.1:2380", "", "", "address of the server"},
		{"10.9.0.1:8443", "10.9.0.1/32", "", permitted},
	} {
		network := &fakeNetwork{names: map[string][]string{"local.test": {"::ffff:127.0.0.1"}, "etcd.test": {"10.9.0.1"}}}
		dialer := network.dialer(t, c.allow, c.deny, "https://etcd.test:2379",
			"10.9.0.2:2379", "http://127.0.0.1:12379", "https://gone.test:2379")
		_, err := dialer.DialContext(t.Context(), "tcp", c.target)
		switch {
		case c.refusal == permitted && (err != nil || len(network.dialed) != 1):
			t.Errorf("%+v: got %v after dialling %v", c, err, network.dialed)
		case c.refusal != permitted && (err == nil || len(network.dialed) > 0 || !strings.Contains(err.Error(), c.refusal) ||
			!strings.Contains(err.Error(), "--webhook-")):
			t.Errorf("%+v: got %v after dialling %v", c, err, network.dialed)
		}
	}
}

func TestRuleOfTrustedWebhooks(t *testing.T) {
	rule, etcd := Rule{Trusted: true, Deny: prefixes("10.7.0.0/16")}, []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:2379")}
	for target, permitted := range map[string]bool{
		"127.0.0.1:9443": true, "[::1]:9443": true, "192.168.1.1:443": true, "[fd12::1]:443": true,
		"127.0.0.1:2379": false, "10.7.0.1:443": false, "169.254.0.1:443": false, "[fd00:ec2::254]:443": false, "0.0.0.0:443": false,
	} {
		if objection := rule.objection(netip.MustParseAddrPort(target), etcd); (objection == "") != permitted {
			t.Errorf("%s: the objection is %q", target, objection)
		}
	}
}

func TestDialsOnlyTheAddressesThatItJudged(t *testing.T) {
	network := &fakeNetwork{
		names: map[string][]string{"hook.test": {"127.0.0.1", "203.0.113.1", "203.0.113.2"}}, down: []string{"203.0.113.1:443"},
	}
	dialer := network.dialer(t, "", "")
	if _, err := dialer.DialContext(t.Context(), "tcp", "hook.test:443"); err != nil {
		t.Fatal(err)
	}
	network.names["hook.test"] = []string{"127.0.0.1"}
	if _, err := dialer.DialContext(t.Context(), "tcp", "hook.test:443"); err == nil {
		t.Error("a name that has moved to loopback was dialled")
	}
	if want := []string{"203.0.113.1:443", "203.0.113.2:443"}; !slices.Equal(network.dialed, want) {
		t.Errorf("dialled %v, want %v", network.dialed, want)
	}
}

func TestRefusesWhileEtcdCannotBeResolved(t *testing.T) {
	network := &fakeNetwork{}
	_, err := network.dialer(t, "", "", "https://timeout.test:2379").DialContext(t.Context(), "tcp", "203.0.113.7:443")
	if !errors.Is(err, errEtcdUnknown) || len(network.dialed) > 0 {
		t.Errorf("got %v after dialling %v", err, network.dialed)
	}
}
