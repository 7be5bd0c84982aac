package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/manifests"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
)

// yamlMarker says that a directory's manifests have been written here, and so may be replaced.
const yamlMarker = ".coppice-snapshot"

// yamlRoots are all that is written beside it.
var yamlRoots = []string{"cluster", "namespaces", "workspaces"}

// Manifests says how a file is written as YAML, with one object in a file and without what the server adds.
type Manifests struct {
	Directory   string
	WithSecrets bool
}

// Check refuses a directory in which Write would replace what is not its own.
func (m Manifests) Check() error {
	if info, err := os.Stat(m.Directory); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory", m.Directory)
	}
	if _, err := os.Stat(filepath.Join(m.Directory, yamlMarker)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range yamlRoots {
		if _, err := os.Lstat(filepath.Join(m.Directory, name)); !errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(err, fmt.Errorf("%s exists, and no snapshot has written it: choose another directory",
				filepath.Join(m.Directory, name)))
		}
	}
	return nil
}

// Write replaces the manifests of an earlier run, and leaves all else in the directory alone. It counts the Secrets that it leaves out.
func (m Manifests) Write(ctx context.Context, file *File) (written, secretsLeftOut int, err error) {
	if err := cmp.Or(m.Check(), os.MkdirAll(m.Directory, 0o750)); err != nil {
		return 0, 0, err
	}
	staging, err := os.MkdirTemp(m.Directory, ".new-")
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()
	for _, saved := range file.Workspaces {
		directory := staging
		for child := range strings.SplitSeq(strings.TrimPrefix(saved.Path, file.Workspaces[0].Path), ":") {
			if child != "" {
				directory = filepath.Join(directory, "workspaces", fileName(child))
			}
		}
		for _, resource := range saved.resources() {
			for text, err := range file.objects(saved, resource) {
				var object unstructured.Unstructured
				if err = cmp.Or(err, ctx.Err()); err == nil {
					err = object.UnmarshalJSON(text)
				}
				switch {
				case err != nil || isServers(resource, &object):
				case resource == secrets && !m.WithSecrets:
					secretsLeftOut++
				default:
					written, err = written+1, writeManifest(directory, resource, &object)
				}
				if err != nil {
					return 0, 0, err
				}
			}
		}
	}
	return written, secretsLeftOut, m.replace(staging)
}

func (m Manifests) replace(staging string) error {
	const note = "coppice snapshot --yaml replaces the directories cluster, namespaces and workspaces.\n"
	if err := fileutil.Write(filepath.Join(m.Directory, yamlMarker), []byte(note), 0o644); err != nil {
		return err
	}
	for _, name := range yamlRoots {
		err := os.RemoveAll(filepath.Join(m.Directory, name))
		if err == nil {
			err = os.Rename(filepath.Join(staging, name), filepath.Join(m.Directory, name))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// isServers reports an object that the server makes by itself, or is deleting.
func isServers(resource metav1.GroupResource, object *unstructured.Unstructured) bool {
	return resource == logicalClusters || object.GetDeletionTimestamp() != nil || manifests.IsGiven(object) ||
		(resource.String() == "configmaps" && object.GetName() == "kube-root-ca.crt")
}

func writeManifest(directory string, resource metav1.GroupResource, object *unstructured.Unstructured) error {
	plain(resource, object)
	text, err := yaml.Marshal(object.Object)
	if err != nil {
		return err
	}
	scope := "cluster"
	if namespace := object.GetNamespace(); namespace != "" {
		scope = filepath.Join("namespaces", fileName(namespace))
	}
	directory = filepath.Join(directory, scope, fileName(resource.String()))
	if err := os.MkdirAll(directory, 0o750); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(directory, fileName(object.GetName())+".yaml"), text, 0o600)
}

// plain removes what would not hold in another workspace, or changes by itself.
func plain(resource metav1.GroupResource, object *unstructured.Unstructured) {
	delete(object.Object, "status")
	isServers := func(key, _ string) bool {
		return admissionchain.Reserved(key) || key == core.ClusterAnnotation || key == core.PathAnnotation ||
			key == corev1.LastAppliedConfigAnnotation || key == corev1.ServiceAccountUIDKey ||
			strings.HasPrefix(key, admissionchain.ClaimedDomain)
	}
	name, namespace, labels, annotations := object.GetName(), object.GetNamespace(), object.GetLabels(), object.GetAnnotations()
	maps.DeleteFunc(labels, isServers)
	maps.DeleteFunc(annotations, isServers)
	delete(object.Object, "metadata")
	object.SetName(name)
	object.SetNamespace(namespace)
	if len(labels) > 0 {
		object.SetLabels(labels)
	}
	if len(annotations) > 0 {
		object.SetAnnotations(annotations)
	}
	if resource == workspaces {
		unstructured.RemoveNestedField(object.Object, "spec", "cluster")
		unstructured.RemoveNestedField(object.Object, "spec", "URL")
	} else if resource == secrets && object.Object["type"] == string(corev1.SecretTypeServiceAccountToken) {
		delete(object.Object, "data")
	}
}

var plainFileName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{0,199}$`)

// fileName keeps two names apart, even where a file system ignores case.
func fileName(name string) string {
	if plainFileName.MatchString(name) {
		return name
	}
	safe := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII || (!unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-') {
			return '_'
		}
		return r
	}, name)
	return fmt.Sprintf("%.180s_%.5x", safe, sha256.Sum256([]byte(name)))
}
