package sharing

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// Nothing here waits for the server to catch up, so changes overtake the work that earlier ones began.
func TestWatchesConvergeAfterRandomChanges(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant, witness := s.consumer(), s.consumer(onSecrets.accepted())
	view, random, teams := s.view("*"), rand.New(rand.NewPCG(1, 0)), []string{"red", "blue"}
	const objects = 270
	write := func(i int) {
		apply(tenant.Client, fmt.Sprint(secrets, "/s", i),
			secret(fmt.Sprintf("name: s%d, labels: {team: %s}", i, teams[random.IntN(2)]))).OK()
	}
	for i := range objects {
		write(i)
	}
	red := onSecrets.within("matchLabels: {team: red}")
	answers := []string{
		onSecrets.accepted(), onSecrets.rejected(), red, onSecrets.within("matchLabels: {team: blue}"),
		claimOn("", "secrets", "get").accepted(),
	}
	for round := range 3 {
		var mirrors []*mirror
		for step := range 12 {
			if step%3 == 0 {
				mirrors = append(mirrors, follow(view, allSecrets))
			}
			s.answer(tenant, answers[random.IntN(len(answers))]).OK()
			write(random.IntN(objects))
			tenant.Delete(fmt.Sprint(secrets, "/s", random.IntN(objects)))
		}
		s.answer(tenant, red).OK()
		s.awaitClaims(tenant)
		witness.Post(secrets, secret(fmt.Sprint("name: round", round))).OK()
		want := strings.Fields(tenant.Get(secrets+"?labelSelector=team=red").Field(kit.Names) + " " + witness.Get(secrets).Field(kit.Names))
		wantSet(t, view.Get(allSecrets).OK().Field(kit.Names), want...)
		for _, m := range mirrors {
			m.await(want...)
		}
	}
}
