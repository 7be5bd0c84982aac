package object_test

import (
	"bytes"
	"crypto/aes"
	"errors"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func secretsIn(t *testing.T, objects *object.Store, pipeline object.Pipeline) *object.TypedStore[corev1.Secret] {
	kit.Must(t, objects.Freeze(pipeline))
	return object.NewTypedStore[corev1.Secret](objects, object.BuiltIn("", "secrets"), object.ProtobufCodec{Version: "v1"})
}

func newSecret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "s"}, Data: map[string][]byte{"pin": []byte("plaintext")}}
}

func put(t *testing.T, table *object.TypedStore[corev1.Secret], secret *corev1.Secret) error {
	_, err := table.Objects().DB.Update(t.Context(), func(tx *kv.Tx) error { return table.Put(tx, "tenant", secret) })
	return err
}

func TestCreateStartsOverWhenItsContainerChanges(t *testing.T) {
	t.Parallel()
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	objects, container := &object.Store{DB: db}, kv.Meta.Key("container")
	errGoing := errors.New("the container is being deleted")
	check := func(r *kv.Reader, _ object.Ref) error {
		mark, err := r.Get(container)
		if mark != nil {
			return errGoing
		}
		kvtest.Put(t, db, container, "deleting") // after the check, and before the commit
		return err
	}
	secrets := secretsIn(t, objects, object.Pipeline{CreateChecks: []object.CreateCheck{check}})
	if err := put(t, secrets, newSecret()); !errors.Is(err, errGoing) {
		t.Fatalf("the create gave %v", err)
	}
	if stranded, err := secrets.Get(db.Read(t.Context()), "tenant", "ns", "s"); err != nil || stranded != nil {
		t.Errorf("the store has %v, %v", stranded, err)
	}
}

func TestIndexKeysFollowTheObjectAndAreCapped(t *testing.T) {
	t.Parallel()
	objects := &object.Store{DB: kvtest.Open(t, kvtest.Embedded(t), kv.Options{})}
	keysOf := func(stored *object.Stored) (keys []kv.Key, err error) {
		meta, err := stored.Meta()
		for label := range meta.Labels {
			keys = append(keys, kv.Indexes.Key(label))
		}
		return keys, err
	}
	secrets := secretsIn(t, objects, object.Pipeline{Indexes: []object.Index{{For: object.AllResources, Keys: keysOf}}})
	label := func(from, count int) error {
		secret := newSecret()
		for i := range count {
			object.Label(secret, strconv.Itoa(from+i), "")
		}
		return put(t, secrets, secret)
	}
	kit.Must(t, label(100, object.MaxIndexKeys))
	kit.Must(t, label(200, object.MaxIndexKeys))
	if err := label(300, object.MaxIndexKeys+1); !apierrors.IsForbidden(err) {
		t.Errorf("one key too many gave %v", err)
	}
	page, err := objects.DB.Read(t.Context()).Page(kv.Indexes, kv.PageOptions{})
	if err != nil || len(page.Entries) != object.MaxIndexKeys || page.Entries[0].Key != kv.Indexes.Key("200") {
		t.Errorf("the index is %+v, %v", page, err)
	}
}

func TestValueHasAPlainHeaderAndOpensUnderAnotherPrefix(t *testing.T) {
	t.Parallel()
	block, err := aes.NewCipher(make([]byte, 32))
	kit.Must(t, err)
	sealing, err := aestransformer.NewGCMTransformer(block)
	kit.Must(t, err)
	engine := kvtest.Embedded(t)
	open := func(prefix string) *object.TypedStore[corev1.Secret] {
		db := kvtest.Open(t, engine, kv.Options{Prefix: prefix})
		return secretsIn(t, &object.Store{
			DB: db, Transformer: func(object.Resource) value.Transformer { return sealing },
		}, object.Pipeline{})
	}
	original := open("/original")
	kit.Must(t, put(t, original, newSecret()))
	key := original.Key("tenant", "ns", "s")
	entry, err := original.Objects().DB.Read(t.Context()).Get(key)
	kit.Must(t, err)
	if !bytes.HasPrefix(entry.Value, []byte("\x01\x02\x02v1\x00")) || bytes.Contains(entry.Value, []byte("plaintext")) {
		t.Fatalf("the stored value is %q", entry.Value)
	}

	restored := open("/restored")
	db := restored.Objects().DB
	kvtest.Put(t, db, key, string(entry.Value))
	if secret, err := restored.Get(db.Read(t.Context()), "tenant", "ns", "s"); err != nil || string(secret.Data["pin"]) != "plaintext" {
		t.Errorf("the restored Secret is %v, %v", secret, err)
	}
	kvtest.Put(t, db, restored.Key("thief", "ns", "s"), string(entry.Value))
	if secret, err := restored.Get(db.Read(t.Context()), "thief", "ns", "s"); err == nil {
		t.Errorf("a value that was moved to another workspace opened as %v", secret)
	}
	kvtest.Put(t, db, key, "\x7f"+string(entry.Value[1:]))
	if _, err := restored.Get(db.Read(t.Context()), "tenant", "ns", "s"); err == nil ||
		!strings.Contains(err.Error(), "this release cannot read") {
		t.Errorf("a value of a later format gave %v", err)
	}
}
