package membership

import (
	"context"
	"fmt"

	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// TakeOverFlag lets a root shard start on data that has run under another members' CA.
const TakeOverFlag = "replace-members-ca"

// ownerKey holds the fingerprint of the members' CA of the root shard that uses an external
// etcd. A backup leaves it out, since restored data may well get other authorities.
var ownerKey = kv.Unportable.Key("owner")

// ownerOf takes nil for a root shard whose authorities are in the store.
func ownerOf(file *joinfile.Identity) string {
	if file == nil {
		return "stored"
	}
	return file.Fingerprint()
}

// RequireOwner keeps the root shards of two installations from sharing one store as if they were replicas.
func RequireOwner(r *kv.Reader, file *joinfile.Identity) error {
	entry, err := r.Get(ownerKey)
	if err != nil || entry == nil || string(entry.Value) == ownerOf(file) {
		return err
	}
	return fmt.Errorf("the etcd prefix holds the root shard of another installation, "+
		"whose members' CA is not this one's. Nothing has been changed. "+
		"Choose another --etcd-prefix. If this is the same installation with new authorities, start once with --%s", TakeOverFlag)
}

// Own records whose store it is. Unless takeOver is set, it fails as RequireOwner does.
func Own(ctx context.Context, db *kv.DB, file *joinfile.Identity, takeOver bool) error {
	_, err := db.Update(ctx, func(tx *kv.Tx) error {
		entry, err := tx.Get(ownerKey)
		switch {
		case err != nil:
			return err
		case entry != nil && !takeOver:
			return RequireOwner(&tx.Reader, file)
		case entry == nil || string(entry.Value) != ownerOf(file):
			tx.Put(ownerKey, []byte(ownerOf(file)))
		}
		return nil
	})
	return err
}
