package egress

import (
	"fmt"
	"net/netip"
	"strings"
)

// The flags that fill a Rule. Refusals name them.
const (
	AllowFlag = "webhook-allow-cidrs"
	DenyFlag  = "webhook-deny-cidrs"
)

// TrustAnnotation marks an object whose webhooks an administrator of the server has written. Only the server sets it.
const TrustAnnotation = "internal.kcp.io/trusted-webhooks"

// Trusted reports whether an object with these annotations has TrustAnnotation.
func Trusted(annotations map[string]string) bool { return annotations[TrustAnnotation] == "true" }

// Rule judges resolved addresses. Among Allow and Deny the narrowest range that
// holds an address decides, and Deny wins a tie. An address in neither is
// refused unless it is public, and no host of etcd. No range opens
// etcd's own ports, or an unspecified address.
type Rule struct {
	Allow, Deny []netip.Prefix
	// Trusted makes it the rule of administrators' webhooks, which may be loopback or private too.
	Trusted bool
}

var (
	// nat64 addresses reach the IPv4 address in their last four bytes.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
	// thisNetwork has no destinations, but kernels may take it to mean the local host.
	thisNetwork = netip.MustParsePrefix("0.0.0.0/8")
	// metadata stands in for a link-local address in some clouds.
	metadata = prefixes("fd00:ec2::254/128 fd20:ce::254/128 100.100.100.200/32 168.63.129.16/32 192.0.0.192/32")
	// alsoPrivate is not routed on the internet, or is a tunnel to an address that the rule cannot see.
	alsoPrivate = prefixes("100.64.0.0/10 192.0.0.0/24 198.18.0.0/15 240.0.0.0/4 ::/96 64:ff9b:1::/48 2001::/32 2002::/16 fec0::/10")
)

func prefixes(words string) (all []netip.Prefix) {
	for word := range strings.FieldsSeq(words) {
		all = append(all, netip.MustParsePrefix(word))
	}
	return all
}

// ParseRule reads the values of the two flags.
func ParseRule(allow, deny []string) (rule Rule, err error) {
	if rule.Allow, err = parseRanges(AllowFlag, allow); err == nil {
		rule.Deny, err = parseRanges(DenyFlag, deny)
	}
	return rule, err
}

func parseRanges(flag string, texts []string) ([]netip.Prefix, error) {
	ranges := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("--%s: %q is not a CIDR, such as 10.0.0.0/8 or fd00::/8", flag, text)
		}
		const mappingBits = 96
		if prefix.Addr().Is4In6() && prefix.Bits() >= mappingBits {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappingBits)
		}
		ranges[i] = prefix
	}
	return ranges, nil
}

// objection says why the target is refused, or returns "".
func (r Rule) objection(target netip.AddrPort, etcd []netip.AddrPort) string {
	address := canonical(target.Addr())
	if address.IsUnspecified() || thisNetwork.Contains(address) {
		return "it is an unspecified address, which --" + AllowFlag + " cannot open"
	}
	etcdHost := false
	for _, member := range etcd {
		if sameHost(canonical(member.Addr()), address) {
			etcdHost = true
			if member.Port() == target.Port() {
				return "it belongs to the server, and --" + AllowFlag + " cannot open it"
			}
		}
	}
	const widen = ", which is not in --" + AllowFlag
	switch allowed, denied := narrowest(r.Allow, address), narrowest(r.Deny, address); {
	case allowed > denied:
		return ""
	case denied >= 0:
		return "its address is in --" + DenyFlag
	case address.IsLinkLocalUnicast() || address.IsLinkLocalMulticast() || narrowest(metadata, address) >= 0:
		return "it has a link-local address" + widen
	case r.Trusted:
		return ""
	case address.IsLoopback():
		return "it has a loopback address" + widen
	case etcdHost:
		return "it has an address of the server" + widen
	case address.IsPrivate() || address.IsMulticast() || narrowest(alsoPrivate, address) >= 0:
		return "it has a private address" + widen
	}
	return ""
}

// canonical gives all spellings of one destination the same form.
func canonical(address netip.Addr) netip.Addr {
	address = address.WithZone("").Unmap()
	if nat64.Contains(address) {
		return netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address
}

// sameHost takes all local addresses for one, since a listener may have them all.
func sameHost(a, b netip.Addr) bool {
	local := func(address netip.Addr) bool { return address.IsLoopback() || address.IsUnspecified() }
	return a == b || (local(a) && local(b))
}

// narrowest returns the length of the longest prefix that holds the address, or -1.
func narrowest(ranges []netip.Prefix, address netip.Addr) int {
	bits := -1
	for _, prefix := range ranges {
		if prefix.Contains(address) {
			bits = max(bits, prefix.Bits())
		}
	}
	return bits
}
