package logicalcluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/big"
	"regexp"
	"strings"
)

// ID names one logical cluster.
type ID string

const (
	// Root is the top of the tree.
	Root ID = "root"
	// Wildcard stands for every cluster of the shard, in lists and watches.
	Wildcard ID = "*"
	// Unknown is what a path that leads nowhere resolves to. Nobody is let in.
	Unknown ID = "?"
	// SystemAdmin belongs to the shard. It has no LogicalCluster and no place in the tree.
	SystemAdmin ID = "system:admin"
)

const (
	systemPrefix = "system:"
	base36       = "0123456789abcdefghijklmnopqrstuvwxyz"
	hintLength   = 3
	idLength     = 16
)

// HintOf returns the characters that start the ids of a shard's workspaces.
func HintOf(shard string) string { return ShardHash(shard)[:hintLength] }

// Hint returns those of a generated id, and nothing for any other.
func (id ID) Hint() string {
	if !id.IsGenerated() {
		return ""
	}
	return string(id[:hintLength])
}

// ShardHash is the short form of a shard's name that Workspaces carry.
func ShardHash(shard string) string {
	sum := sha256.Sum224([]byte(shard))
	zeros := len(sum) - len(strings.TrimLeft(string(sum[:]), "\x00"))
	return (strings.Repeat("0", zeros) + new(big.Int).SetBytes(sum[:]).Text(36))[:8]
}

// Digest renders the SHA-224 of text in base 62, as kcp's generated names and labels do.
func Digest(text string) string {
	sum := sha256.Sum224([]byte(text))
	return new(big.Int).SetBytes(sum[:]).Text(62)
}

// IsGenerated reports whether the id has the form that NewID gives.
func (id ID) IsGenerated() bool { return len(id) == idLength && strings.Trim(string(id), base36) == "" }

// IsSystem reports whether the cluster belongs to the shard, not to a tenant.
func (id ID) IsSystem() bool { return strings.HasPrefix(string(id), systemPrefix) }

// Path is an id followed by the names of Workspaces, joined by colons.
type Path string

// MaxDepth is the most segments that a path may have.
const MaxDepth = 24

var segmentPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// ValidName reports whether name can be a segment of a path.
func ValidName(name string) bool { return segmentPattern.MatchString(name) }

// ParsePath checks the form of a path or an id.
func ParsePath(text string) (Path, error) {
	if text == string(Wildcard) {
		return Path(text), nil
	}
	if Path(text).Depth() > MaxDepth {
		return "", fmt.Errorf("invalid cluster: a path has at most %d segments", MaxDepth)
	}
	for segment := range strings.SplitSeq(string(Path(text).Unaliased()), ":") {
		if !ValidName(segment) {
			return "", fmt.Errorf("invalid cluster: %.200q does not match the regex %s for each segment between colons",
				text, segmentPattern)
		}
	}
	return Path(text), nil
}

// homeAlias starts the path "user:<name>", which stands for that user's home.
const homeAlias = "user"

// HomeID returns the id of a user's home workspace. It is shorter than any that NewID makes.
func HomeID(username string) ID {
	sum := sha256.Sum224([]byte(username))
	return ID(new(big.Int).SetBytes(sum[:8]).Text(36))
}

// HomePath returns the canonical path of a user's home. For a name that cannot
// be a segment it is the id, so that "a:b" is never taken for a child of "a".
func HomePath(username string) Path {
	if !ValidName(username) {
		return Path(HomeID(username))
	}
	return Path(homeAlias).Join(username)
}

// Unaliased replaces a leading "user:<name>" with the id of that user's home.
func (p Path) Unaliased() Path {
	rest, isAlias := strings.CutPrefix(string(p), homeAlias+":")
	username, _, _ := strings.Cut(rest, ":")
	if !isAlias || username == "" {
		return p
	}
	return Path(string(HomeID(username)) + rest[len(username):])
}

// Split returns the id at which the path starts, and the rest, which is empty
// for a bare id. The id of a system cluster is never split.
func (p Path) Split() (ID, string) {
	if ID(p).IsSystem() {
		return ID(p), ""
	}
	first, rest, _ := strings.Cut(string(p.Unaliased()), ":")
	return ID(first), rest
}

// Join appends one or more segments.
func (p Path) Join(rest string) Path { return p + ":" + Path(rest) }

// Parent drops the last segment. A bare id has no parent.
func (p Path) Parent() (Path, bool) {
	if _, rest := p.Split(); rest == "" {
		return "", false
	}
	return p[:strings.LastIndexByte(string(p), ':')], true
}

// Depth counts the segments.
func (p Path) Depth() int { return strings.Count(string(p), ":") + 1 }

type contextKey struct{}

// With returns a context that addresses the cluster.
func With(ctx context.Context, id ID) context.Context {
	return context.WithValue(ctx, contextKey{}, id)
}

// From returns the cluster that ctx addresses, or "" if there is none.
func From(ctx context.Context) ID {
	id, _ := ctx.Value(contextKey{}).(ID)
	return id
}

// DefaultBindingName returns the name of the APIBinding that a type gives the workspace for an export, as in kcp.
func (id ID) DefaultBindingName(provider Path, export string) string {
	const maxName, suffix = 253, 5
	digest := Digest(string(id) + "|" + string(provider) + "|" + export)
	return strings.TrimRight(export[:min(len(export), maxName-suffix-1)], ".") + "-" + strings.ToLower(digest[:suffix])
}
