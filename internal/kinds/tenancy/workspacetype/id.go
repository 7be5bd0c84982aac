package workspacetype

import (
	"slices"
	"strings"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
)

// ID names a type by its workspace's id, so it never comes to mean another.
type ID struct {
	Cluster logicalcluster.ID
	Name    string
}

// String is also the name of the type's initializer and terminator.
func (id ID) String() string { return string(id.Cluster) + ":" + id.Name }

// SetKind is that of the replication set of one WorkspaceType.
const SetKind = "type"

// ReplicationSet returns the set in which other shards keep the type.
func (id ID) ReplicationSet() replication.Set {
	return replication.Set{Kind: SetKind, Cluster: id.Cluster, Name: id.Name}
}

// IsDefault reports whether the type is one that every root has.
func (id ID) IsDefault() bool {
	_, listed := Defaults[id.Name]
	return listed && id.Cluster == logicalcluster.Root
}

// ParseID is the inverse of String.
func ParseID(text string) ID {
	cluster, name, _ := strings.Cut(text, ":")
	return ID{logicalcluster.ID(cluster), name}
}

// Pinned reads the lineage that a Workspace or LogicalCluster was admitted with.
func Pinned(annotations map[string]string) []ID {
	return parseTypeIDs(annotations[workspace.LineageAnnotation])
}

func parseTypeIDs(list string) (ids []ID) {
	for text := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		ids = append(ids, ParseID(text))
	}
	return ids
}

// LaterBasesAnnotation pins the types that a workspace's own has come to extend since its creation. Only their manifests hold.
const LaterBasesAnnotation = "internal.tenancy.kcp.io/later-type-ids"

// WithLaterBases is Pinned with the later bases. It returns the types whose manifests a LogicalCluster gets, with its own last.
func WithLaterBases(annotations map[string]string) []ID {
	pinned := Pinned(annotations)
	return slices.Insert(pinned, max(len(pinned)-1, 0), parseTypeIDs(annotations[LaterBasesAnnotation])...)
}
