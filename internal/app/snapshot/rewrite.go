package snapshot

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	k8slabels "k8s.io/apimachinery/pkg/labels"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
)

// place is a saved workspace and what it becomes.
type place struct {
	*Saved
	path logicalcluster.Path
	// id is empty until the workspace exists.
	id logicalcluster.ID
	// setup has the objects that refer to other workspaces, by resource.
	setup map[metav1.GroupResource][]*unstructured.Unstructured
	// renamed are the new names of its default bindings, and keys the new keys of its identities, by the Secret's namespace/name.
	renamed map[string]string
	keys    map[string][]byte
}

// tree is what a file becomes in its new place.
type tree struct {
	file   *File
	places []*place
	byID   map[string]*place
	// identities are pairs of an old hash and a new one.
	identities []string
}

func newTree(file *File, top logicalcluster.Path) (*tree, error) {
	t := &tree{file: file, byID: map[string]*place{}}
	for _, saved := range file.Workspaces {
		below, within := strings.CutPrefix(saved.Path+":", file.Workspaces[0].Path+":")
		path, err := logicalcluster.ParsePath(strings.TrimSuffix(string(top)+":"+below, ":"))
		if err != nil || !within || t.byID[saved.ID] != nil {
			return nil, fmt.Errorf("the workspace %.200q cannot be restored below %s: %w", saved.Path, top,
				cmp.Or(err, errors.New("it is no part of the tree")))
		}
		p := &place{
			Saved: saved, path: path, setup: map[metav1.GroupResource][]*unstructured.Unstructured{},
			renamed: map[string]string{}, keys: map[string][]byte{},
		}
		for _, resource := range []metav1.GroupResource{bindings, workspaceTypes, workspaces, exports, cachedResources} {
			if p.setup[resource], err = decodeAll[unstructured.Unstructured](file, saved, resource); err != nil {
				return nil, err
			}
		}
		t.places, t.byID[saved.ID] = append(t.places, p), p
	}
	return t, nil
}

// moved returns the new form of a path that leads into the tree. The root's own exports and types stay the root's.
func (t *tree) moved(old string) (_ string, inside bool) {
	start, rest := logicalcluster.Path(old).Split()
	if p := t.byID[string(start)]; p != nil && old != string(logicalcluster.Root) {
		return strings.TrimSuffix(string(p.path.Join(rest)), ":"), true
	}
	if top := t.places[0]; old != string(logicalcluster.Root) && strings.HasPrefix(old+":", top.Path+":") {
		moved := string(top.path) + old[len(top.Path):]
		if slices.ContainsFunc(t.places, func(p *place) bool { return string(p.path) == moved }) {
			return moved, true
		}
	}
	return old, false
}

// movePaths changes the references in the spec of a kcp.io kind.
func (t *tree) movePaths(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			t.movePaths(item)
		}
	case map[string]any:
		for key, member := range value {
			if path, isText := member.(string); isText && (key == "path" || key == "locationWorkspace") {
				value[key], _ = t.moved(path)
			} else if key != "manifests" {
				t.movePaths(member)
			}
		}
	}
}

// renewIdentities gives each export, and each cached resource, a new key. Those that shared one still do.
func (t *tree) renewIdentities() {
	keys := map[string][]byte{}
	for _, p := range t.places {
		for _, holder := range slices.Concat(p.setup[exports], p.setup[cachedResources]) {
			old, _, _ := unstructured.NestedString(holder.Object, "status", "identityHash")
			secret, _, _ := unstructured.NestedStringMap(holder.Object, "spec", "identity", "secretRef")
			if old == "" {
				continue
			}
			if keys[old] == nil {
				keys[old] = []byte(rand.Text() + rand.Text())
				t.identities = append(t.identities, old, fmt.Sprintf("%x", sha256.Sum256(keys[old])))
			}
			p.keys[secret["namespace"]+"/"+secret["name"]] = keys[old]
		}
	}
}

func exportOf(binding *unstructured.Unstructured) apis.ExportReference {
	reference, _, _ := unstructured.NestedStringMap(binding.Object, "spec", "reference", "export")
	return apis.ExportReference{Path: reference["path"], Name: reference["name"]}
}

// settle notes the id of a new workspace, from which the names of its default bindings follow.
func (t *tree) settle(p *place, id logicalcluster.ID) {
	p.id = id
	for _, binding := range p.setup[bindings] {
		export := exportOf(binding)
		if binding.GetName() == logicalcluster.ID(p.ID).DefaultBindingName(logicalcluster.Path(export.Path), export.Name) {
			path, _ := t.moved(export.Path)
			p.renamed[binding.GetName()] = id.DefaultBindingName(logicalcluster.Path(path), export.Name)
		}
	}
}

// rewrite returns an object for its new place. Most stay as they are, and are not even read.
func (t *tree) rewrite(p *place, resource metav1.GroupResource, text []byte) ([]byte, error) {
	switch {
	case resource.Group == rbacv1.GroupName: // whose subjects can be another workspace's service accounts
		for _, other := range t.places {
			if other.ID != string(logicalcluster.Root) {
				text = bytes.ReplaceAll(text, []byte(":"+other.ID), []byte(":"+other.id))
			}
		}
	case resource == secrets && len(p.keys) > 0:
		var secret corev1.Secret
		if err := json.Unmarshal(text, &secret); err != nil {
			return nil, err
		}
		if key := p.keys[secret.Namespace+"/"+secret.Name]; key != nil && secret.Data != nil {
			secret.Data["key"] = key
			return json.Marshal(secret)
		}
	case strings.HasSuffix(resource.Group, ".kcp.io") && resource != schemas && resource != logicalClusters:
		var object unstructured.Unstructured
		if err := object.UnmarshalJSON([]byte(strings.NewReplacer(t.identities...).Replace(string(text)))); err != nil {
			return nil, err
		}
		t.movePaths(object.Object["spec"])
		switch resource {
		case bindings:
			object.SetName(cmp.Or(p.renamed[object.GetName()], object.GetName()))
		case workspaces:
			t.renewChild(&object)
		}
		return json.Marshal(object.Object)
	}
	return text, nil
}

// childOf returns nil for a Workspace whose content the file lacks.
func (t *tree) childOf(child *unstructured.Unstructured) *place {
	id, _, _ := unstructured.NestedString(child.Object, "spec", "cluster")
	return t.byID[id]
}

// renewChild leaves it unprotected, so that a restore which fails can delete it.
func (t *tree) renewChild(child *unstructured.Unstructured) {
	annotations := k8slabels.Merge(child.GetAnnotations(), nil)
	delete(annotations, workspace.ProtectedAnnotation)
	if delete(annotations, snapshotv1alpha1.RestoreAnnotation); t.childOf(child) != nil {
		annotations[snapshotv1alpha1.RestoreAnnotation] = "true"
	}
	child.SetAnnotations(annotations)
	unstructured.RemoveNestedField(child.Object, "spec", "cluster")
	unstructured.RemoveNestedField(child.Object, "spec", "URL")
}

// needs returns what the tree refers to outside itself, and the identity that each of those exports had.
func (t *tree) needs() (needs snapshotv1alpha1.Needs, identities []string, _ error) {
	outside := func(path string) bool {
		_, inside := t.moved(path)
		return path != "" && !inside
	}
	addExport := func(reference apis.ExportReference, identity string) {
		if i := slices.Index(needs.Exports, reference); i >= 0 {
			identities[i] = cmp.Or(identities[i], identity)
		} else if outside(reference.Path) {
			needs.Exports, identities = append(needs.Exports, reference), append(identities, identity)
		}
	}
	addType := func(reference *tenancy.WorkspaceTypeReference) {
		if reference != nil && outside(reference.Path) && !slices.Contains(needs.Types, *reference) {
			needs.Types = append(needs.Types, *reference)
		}
	}
	for _, p := range t.places {
		for _, binding := range p.setup[bindings] {
			if binding.GetDeletionTimestamp() == nil {
				addExport(exportOf(binding), apiexport.PinnedIdentity(&metav1.ObjectMeta{Annotations: binding.GetAnnotations()}))
			}
		}
		children, errChildren := decodeAll[tenancy.Workspace](t.file, p.Saved, workspaces)
		types, errTypes := decodeAll[tenancy.WorkspaceType](t.file, p.Saved, workspaceTypes)
		if err := errors.Join(errChildren, errTypes); err != nil {
			return needs, nil, err
		}
		for _, child := range children {
			addType(child.Spec.Type)
		}
		for _, own := range types {
			for _, entry := range own.Spec.DefaultAPIBindings {
				addExport(apis.ExportReference{Path: entry.Path, Name: entry.Export}, "")
			}
		}
	}
	return needs, identities, nil
}
