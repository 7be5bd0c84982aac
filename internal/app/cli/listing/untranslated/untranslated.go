// Package untranslated keeps kubectl's packages from loading their translations,
// which would cost every start of the server 4 MB of allocations.
//
// They load them as they are initialized. This package comes first because it
// imports none of them, and its path sorts before theirs.
//
// Start with its init function, which is all that it has.
package untranslated

import "k8s.io/kubectl/pkg/util/i18n"

func init() { i18n.LoadTranslationsFunc = func() error { return nil } }
