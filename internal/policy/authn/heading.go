package authn

import (
	"regexp"
	"slices"
	"strings"
)

// No list of words knows every heading. So a line of a token file is taken for
// a user's only if it has something that the names of columns do not have.

var (
	// usualHeading is the one that is skipped. Any other might put the columns in another order.
	usualHeading = regexp.MustCompile(`(?i)^(bearer[ _-]?)?token,(user|name|user[ _-]?name),(uid|(user[ _-]?)?id)(,groups?)?,*$`)

	serialNumber = regexp.MustCompile(`^([a-z]{0,3}|[a-z]+[-_.:])\d+$|(\d.*){4}`)
	// scramble is frequent in random text, and rare in words.
	scramble  = regexp.MustCompile(`\d+|[a-z][A-Z]`)
	loginName = regexp.MustCompile(`^[a-z][-_.a-z0-9]*$`)

	// wordsForUser tell "user-token,user,user-id" from "ann-token,ann,ann-id".
	wordsForUser = strings.Fields(
		`account anvandare benutzer bruger bruker client compte conta cuenta felhasznalo gebruiker id identity kasutaja
		kayttaja konto korisnik kullanici login member mtumiaji naam name navn nazwa nom nombre nome nutzer owner pengguna person principal
		subject token uid uporabnik user username usuari usuario utente utilisateur utilizador utilizator uzivatel uzytkownik`)
)

// mayBeHeading judges the columns token, user, uid and, if there is one, groups.
// It is stricter with the first line, and less so where only joined or sorted files have a heading.
func mayBeHeading(record []string, first bool) bool {
	token, name, uid := record[0], record[1], record[2]
	inToken, inUID := strings.Contains(token, name), strings.Contains(uid, name)
	isPerson := loginName.MatchString(name) && !slices.Contains(wordsForUser, name)
	switch {
	case numbersColumns(token, name, uid):
		return true
	case serialNumber.MatchString(uid), len(scramble.FindAllString(token, 4)) == 4, serialNumber.MatchString(token) && isPerson,
		token == name, uid == name, strings.Contains(name, "@"), strings.HasPrefix(name, "system:"),
		len(record) > 3 && strings.Contains(record[3], "system:"):
		return false
	case first:
		return !isPerson || !inToken || (!inUID && uid != "")
	}
	return !isPerson || (!inToken && !inUID && !strings.ContainsAny(token, "0123456789"))
}

// numbersColumns reports names such as Column1, Column2 and Column3.
func numbersColumns(token, name, uid string) bool {
	stem := func(text string) string { return strings.TrimRight(text, "0123456789") }
	return token != name && name != uid && stem(token) == stem(name) && stem(name) == stem(uid)
}
