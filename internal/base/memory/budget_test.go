package memory

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
)

const mebibyte = 1 << 20

func TestATenantWaitsForItsOwnShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := NewBudget(256 * mebibyte)
		first, second, third := budget.Claim("a", nil), budget.Claim("a", nil), budget.Claim("a", nil)
		if !first.TryHold(32*mebibyte) || !second.TryHold(32*mebibyte) || third.TryHold(mebibyte) {
			t.Fatal("a tenant's share is not a quarter")
		}
		if !third.TryHold(small) || !budget.Claim("b", nil).TryHold(32*mebibyte) {
			t.Fatal("a small request or a neighbour has to wait")
		}
		if err := third.Hold(t.Context(), mebibyte); !errors.Is(err, ErrCrowded) {
			t.Fatalf("waiting in vain ends with %v", err)
		}

		outcome := make(chan error, 1)
		go func() { outcome <- third.Hold(t.Context(), mebibyte) }()
		synctest.Wait()
		first.Close()
		if err := <-outcome; err != nil {
			t.Fatal(err)
		}
		second.Close()
		third.Close()
		third.Keep(8 * mebibyte) // a goroutine of a request that has ended
		if budget.Held() != 32*mebibyte || len(budget.tenants) != 1 || len(budget.waiting) != 0 {
			t.Errorf("%d bytes of %d tenants are left", budget.Held(), len(budget.tenants))
		}
	})
}

func TestEachTenantGetsALittleWhenAllIsTaken(t *testing.T) {
	budget := NewBudget(256 * mebibyte)
	for i := range 8 {
		if !budget.Claim(fmt.Sprint(i/2), nil).TryHold(32 * mebibyte) {
			t.Fatalf("claim %d does not fit", i)
		}
	}
	if late := budget.Claim("late", nil); late.TryHold(9*mebibyte) || !late.TryHold(8*mebibyte) {
		t.Error("a further tenant does not get just 8 MiB")
	}
}

func TestMoreThanAShareCanBeHadAlone(t *testing.T) {
	budget := NewBudget(256 * mebibyte)
	if !budget.Claim("a", nil).TryHold(1000*mebibyte) || budget.Claim("a", nil).TryHold(mebibyte) ||
		!budget.Claim("b", nil).TryHold(32*mebibyte) {
		t.Error("a large claim does not take just its own tenant's share")
	}
}
