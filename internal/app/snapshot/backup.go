package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Backup calls read with a shard's backup, and a store that decrypts its objects. It is called twice.
type Backup func(read func(kv.Dump, *object.Store) error) error

// FromBackup is FromServer for a workspace in a shard's backup. The path may be an id. Children on other shards are left out.
func (t Take) FromBackup(ctx context.Context, backup Backup, to io.Writer) (*Index, error) {
	w := newWriter(to)
	var chosen map[logicalcluster.ID]*Saved
	err := backup(func(dump kv.Dump, objects *object.Store) (err error) {
		w.Taken = cmp.Or(dump.Taken, w.Taken)
		chosen, err = t.choose(ctx, dump, objects, &w.Index)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = backup(func(dump kv.Dump, objects *object.Store) error {
		return eachObject(ctx, dump, func(entry *kv.Entry) error {
			ref := object.RefOf(entry.Key)
			if chosen[ref.Cluster] == nil || !snapshotv1alpha1.Saves(ref.Resource.GroupResource()) {
				return nil
			}
			stored, err := objects.OpenAsStored(ctx, entry)
			if err != nil {
				return fmt.Errorf("%s: %w", entry.Key, err)
			}
			return t.addStored(w, stored, chosen)
		})
	})
	if err != nil {
		return nil, err
	}
	return &w.Index, w.close()
}

func eachObject(ctx context.Context, dump kv.Dump, visit func(*kv.Entry) error) error {
	for entry, err := range dump.Entries {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		for _, unpacked := range kv.Unpack(entry) {
			if kv.Objects.Contains(unpacked.Key) {
				err = visit(unpacked)
			} else if unpacked.Key == kv.FormatKey {
				err = kv.CheckFormat(unpacked.Value)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// choose finds the workspaces, and enters them in the index.
func (t Take) choose(ctx context.Context, dump kv.Dump, objects *object.Store, index *Index) (map[logicalcluster.ID]*Saved, error) {
	var top *Saved
	children, incomplete := map[string][]*Saved{}, map[string]bool{}
	entries := dump.Entries
	dump.Entries = func(yield func(*kv.Entry, error) bool) {
		entries(func(entry *kv.Entry, err error) bool {
			if err == nil && kv.Hidden.Contains(entry.Key) { // those come before the objects
				incomplete[kv.Hidden.Split(entry.Key)[0]] = true
			}
			return yield(entry, err)
		})
	}
	err := eachObject(ctx, dump, func(entry *kv.Entry) error {
		ref := object.RefOf(entry.Key)
		if ref.Resource != directory.Resource || incomplete[string(ref.Cluster)] {
			return nil
		}
		var lc core.LogicalCluster
		stored, err := objects.OpenAsStored(ctx, entry)
		if err == nil {
			err = json.Unmarshal(stored.Data, &lc)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", entry.Key, err)
		}
		saved := &Saved{Header: snapshotv1alpha1.Header{
			ID: string(ref.Cluster), Path: cmp.Or(lc.Annotations[core.PathAnnotation], string(ref.Cluster)),
			Type: lc.Annotations[workspace.TypeAnnotation], Revision: dump.Revision,
		}}
		if wanted := string(t.Path.Unaliased()); saved.ID == wanted || string(logicalcluster.Path(saved.Path).Unaliased()) == wanted {
			if top = saved; lc.DeletionTimestamp != nil {
				return fmt.Errorf("%s was being deleted when the backup was taken: use an earlier one", t.Path)
			}
		} else if t.Recursive && lc.Spec.Owner != nil && lc.DeletionTimestamp == nil {
			children[lc.Spec.Owner.Cluster] = append(children[lc.Spec.Owner.Cluster], saved)
		}
		return nil
	})
	if err != nil || top == nil {
		return nil, cmp.Or(err, fmt.Errorf("it has no workspace %s: give the full path or the id, and the backup of its shard", t.Path))
	}
	chosen := map[logicalcluster.ID]*Saved{}
	index.Workspaces = []*Saved{top}
	for i := 0; i < len(index.Workspaces); i++ {
		saved := index.Workspaces[i]
		chosen[logicalcluster.ID(saved.ID)], index.Workspaces = saved, append(index.Workspaces, children[saved.ID]...)
	}
	return chosen, nil
}

func (t Take) addStored(w *writer, stored *object.Stored, chosen map[logicalcluster.ID]*Saved) error {
	resource := metav1.GroupResource(stored.Resource.GroupResource())
	text, err := asJSON(stored)
	if err != nil {
		return fmt.Errorf("%s: %w", stored.Key(), err)
	}
	if resource == workspaces {
		var child tenancy.Workspace
		if err := json.Unmarshal(text, &child); err != nil || child.DeletionTimestamp != nil {
			return err
		} else if !t.Recursive || (hasContent(&child) && chosen[logicalcluster.ID(child.Spec.Cluster)] == nil) {
			w.LeftOut++
			return nil
		}
	}
	return w.add(chosen[stored.Cluster], resource, text)
}

// asJSON needs no server, since only the kinds of Kubernetes itself are stored as protobuf.
func asJSON(stored *object.Stored) ([]byte, error) {
	if stored.Encoding == object.JSON {
		var compact bytes.Buffer
		err := json.Compact(&compact, stored.Data)
		return compact.Bytes(), err
	}
	version := schema.GroupVersion{Group: stored.Resource.Group, Version: stored.Version}
	for name := range scheme.Scheme.KnownTypes(version) {
		if plural, _ := meta.UnsafeGuessKindToResource(version.WithKind(name)); plural.Resource != stored.Resource.Name {
			continue
		}
		typed, err := scheme.Scheme.New(version.WithKind(name))
		if err == nil {
			err = object.ProtobufCodec{Version: stored.Version}.Decode(stored, typed)
		}
		if err != nil {
			return nil, err
		}
		typed.GetObjectKind().SetGroupVersionKind(version.WithKind(name))
		return json.Marshal(typed)
	}
	return nil, errors.New("this release does not know its kind")
}
