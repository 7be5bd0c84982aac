package exports

import (
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FuzzClaim checks that a claim which is accepted has a valid selector, and means the same when it is written out in full.
func FuzzClaim(f *testing.F) {
	for _, text := range []string{
		"secrets", "secrets.core:list, get,get", "gadgets.example.io:*@0a1b/app=x,tier notin (a,b)",
		"secrets/*", "secrets:app=x", ":get", "a/n>1",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		claims, err := ParseClaims([]string{text})
		if err != nil {
			if !strings.HasPrefix(err.Error(), "--claim ") {
				t.Errorf("the refusal of %q does not name the flag: %v", text, err)
			}
			return
		}
		claim := claims[0]
		if claim.DefaultSelector != nil {
			if _, err := metav1.LabelSelectorAsSelector(&claim.DefaultSelector.LabelSelector); err != nil {
				t.Errorf("%q gives a selector that is not valid: %v", text, err)
			}
		}
		claim.DefaultSelector = nil
		full := claim.Resource + "." + claim.Group + ":" + strings.Join(claim.Verbs, ",") + "@" + claim.IdentityHash
		if again, err := ParseClaims([]string{full}); err != nil || !reflect.DeepEqual(again[0], claim) {
			t.Errorf("%q gives %+v, but %q gives %+v, %v", text, claim, full, again, err)
		}
	})
}
