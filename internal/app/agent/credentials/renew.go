package credentials

import (
	"context"
	"errors"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

// checkInterval is how often Renew looks at the file and the time, and tries again what has failed.
const checkInterval = 10 * time.Second

// Renew replaces the token at half of its life, keeps the new one in a Secret, and follows changes of the kubeconfig's token.
// It returns nil when ctx ends. One replica calls it at a time.
func (s *Source) Renew(ctx context.Context) error {
	if s.present.Load() == nil {
		<-ctx.Done()
		return nil
	}
	workspace, err := corev1client.NewForConfig(s.config)
	if err != nil {
		return err
	}
	r := renewal{Source: s, workspace: workspace}
	for {
		if err := r.step(ctx); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot keep the token for Coppice fresh", "expires", s.present.Load().expires)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.Clock.After(checkInterval):
		}
	}
}

// renewal is one run of Renew.
type renewal struct {
	*Source
	workspace         corev1client.CoreV1Interface
	restored, unsaved bool
}

// step goes on after a failure, since an outage of one side must not keep it from the other.
func (r *renewal) step(ctx context.Context) error {
	errs := []error{r.reread()}
	if !r.restored {
		err := r.restore(ctx)
		r.restored, errs = err == nil, append(errs, err)
	}
	if present := r.present.Load(); present.renewable() && !r.Clock.Now().Before(present.due) {
		errs = append(errs, r.replace(ctx, present))
	}
	if r.unsaved {
		err := r.save(ctx)
		r.unsaved, errs = err != nil, append(errs, err)
	}
	return errors.Join(errs...)
}

// reread takes the file's token if that has changed, unless the present one succeeds it.
func (s *Source) reread() error {
	config, err := readKubeconfig(s.file)
	switch {
	case err != nil:
		return err
	case config.BearerToken == s.fromFile:
		return nil
	case config.Host != s.config.Host || config.BearerToken == "":
		return fmt.Errorf("%s now has another server, or no token: restart the agent", s.file)
	}
	s.fromFile = config.BearerToken
	if next, present := parseToken(s.fromFile), s.present.Load(); next.succeeds(present) || !present.succeeds(next) {
		s.use(next)
	}
	return nil
}

func (r *renewal) replace(ctx context.Context, present *token) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(present.life.Seconds()))},
	}
	issued, err := r.workspace.ServiceAccounts(present.namespace).CreateToken(ctx, present.name, request, metav1.CreateOptions{})
	if apierrors.IsUnauthorized(err) {
		return errors.New("the token has expired or been revoked: run coppice connect again, and apply what it writes")
	} else if err != nil {
		return fmt.Errorf("cannot get a new token: %w", err)
	}
	next := parseToken(issued.Status.Token)
	// By the server's times, an agent whose clock is far ahead would renew without end.
	next.due = r.Clock.Now().Add(next.life / 2)
	r.use(next)
	r.unsaved = true
	return nil
}

func (s *Source) secretName() string { return s.agent + "-token" }

// restore takes the Secret's token if that succeeds the present one.
func (s *Source) restore(ctx context.Context) error {
	present := s.present.Load()
	if !present.renewable() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	secret, err := s.secrets.Get(ctx, s.secretName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot read the kept token: %w", err)
	}
	if kept := parseToken(string(secret.Data[corev1.ServiceAccountTokenKey])); kept.text != present.text && kept.succeeds(present) {
		s.use(kept)
	}
	return nil
}

func (s *Source) save(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	data := map[string][]byte{corev1.ServiceAccountTokenKey: []byte(s.present.Load().text)}
	secret, err := s.secrets.Get(ctx, s.secretName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		metadata := metav1.ObjectMeta{Name: s.secretName(), Labels: map[string]string{v1alpha1.AgentLabel: s.agent}}
		_, err = s.secrets.Create(ctx, &corev1.Secret{ObjectMeta: metadata, Data: data}, metav1.CreateOptions{})
	case err != nil:
	case secret.Labels[v1alpha1.AgentLabel] != s.agent:
		err = errors.New("the agent did not make it")
	default:
		secret.Data = data
		_, err = s.secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("cannot keep the token in the Secret %s: %w", s.secretName(), err)
	}
	return nil
}
