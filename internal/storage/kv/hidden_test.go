package kv_test

import (
	"fmt"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestATransactionThatOnlyReadsRunsOutOfRoomInTime(t *testing.T) {
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	_, err := db.Update(t.Context(), func(tx *kv.Tx) (err error) {
		for i := 0; err == nil && i < 1000 && tx.HasRoom(1); i++ {
			_, err = tx.Get(kv.Meta.Key(fmt.Sprint("absent-", i)))
		}
		tx.Put(kv.Meta.Key("last"), nil)
		return err
	})
	testkit.Must(t, err)
}
