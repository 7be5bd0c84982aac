package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/klog/v2"
)

// connectTimeout is for each address of a name, so that a dead one leaves time for the next.
const connectTimeout = 4 * time.Second

// Dialer resolves a name once, judges each address, and connects to the very
// address that it judged. A name that changes its answer so gains nothing.
type Dialer struct {
	Rule Rule
	// Etcd has the URLs of an external etcd. Their names are resolved at each dial, since members move.
	Etcd []string

	Lookup  func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Connect func(ctx context.Context, network, address string) (net.Conn, error)
}

// NewDialer returns a Dialer that uses the system's resolver and network.
func NewDialer(rule Rule, etcd []string) *Dialer {
	return &Dialer{
		Rule: rule, Etcd: etcd, Lookup: net.DefaultResolver.LookupNetIP, Connect: (&net.Dialer{Timeout: connectTimeout}).DialContext,
	}
}

var errEtcdUnknown = errors.New("the egress rule cannot be checked just now; try again")

// DialContext connects to the first address of hostPort that the rule permits and that answers.
func (d *Dialer) DialContext(ctx context.Context, network, hostPort string) (net.Conn, error) {
	targets, err := d.resolve(ctx, hostPort)
	if err != nil {
		return nil, err
	}
	etcd, err := d.resolveEtcd(ctx)
	if err != nil {
		// The cause names etcd's hosts, which are no business of a tenant.
		klog.ErrorS(err, "Refusing to call a webhook while the addresses of etcd are unknown")
		return nil, errEtcdUnknown
	}
	var failure, refusal error
	for _, target := range targets {
		if objection := d.Rule.objection(target, etcd); objection != "" {
			refusal = fmt.Errorf("the egress rule refuses %s: %s", hostPort, objection)
			continue
		}
		conn, err := d.Connect(ctx, network, target.String())
		if err == nil {
			return conn, nil
		}
		failure = cmp.Or(failure, err)
	}
	return nil, cmp.Or(failure, refusal, fmt.Errorf("%s has no address", hostPort))
}

func (d *Dialer) resolve(ctx context.Context, hostPort string) ([]netip.AddrPort, error) {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("%q is not a port", portText)
	}
	var addresses []netip.Addr
	if literal, notLiteral := netip.ParseAddr(host); notLiteral == nil {
		addresses = append(addresses, literal)
	} else if addresses, err = d.Lookup(ctx, "ip", host); err != nil {
		return nil, err
	}
	targets := make([]netip.AddrPort, len(addresses))
	for i, address := range addresses {
		targets[i] = netip.AddrPortFrom(address.Unmap(), uint16(port))
	}
	return targets, nil
}

func (d *Dialer) resolveEtcd(ctx context.Context) (all []netip.AddrPort, err error) {
	for _, server := range d.Etcd {
		if !strings.Contains(server, "://") {
			server = "http://" + server
		}
		u, err := url.Parse(server)
		if err != nil {
			return nil, err
		}
		// Without a port, gRPC dials that of HTTPS.
		members, err := d.resolve(ctx, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")))
		// A member that is down may have lost its name, and then has no address to protect.
		if dns := (*net.DNSError)(nil); err != nil && (!errors.As(err, &dns) || !dns.IsNotFound) {
			return nil, err
		}
		all = append(all, members...)
	}
	return all, nil
}
