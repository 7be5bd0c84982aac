package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientauthentication "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/kubeconfig"
	"github.com/coppice-dev/coppice/internal/app/cli/login"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/filewatch"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// loginFlags are not kubectl's, so that no credential from the kubeconfig can go to the server that is named.
type loginFlags struct {
	kubeconfig, name string
}

func (f *loginFlags) add(command *cobra.Command, nameUsage string) {
	command.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "The `files` to use in place of KUBECONFIG")
	command.Flags().StringVar(&f.name, "context", "", nameUsage)
	command.ValidArgsFunction = cobra.NoFileCompletions
}

func (f *loginFlags) load() (paths []string, _ *clientcmdapi.Config, _ error) {
	paths = slices.DeleteFunc(filepath.SplitList(cmp.Or(f.kubeconfig, os.Getenv(clientcmd.RecommendedConfigPathEnvVar))),
		func(path string) bool { return path == "" })
	if len(paths) == 0 {
		paths = []string{clientcmd.RecommendedHomeFile}
	}
	config, err := (&clientcmd.ClientConfigLoadingRules{Precedence: paths}).Load()
	return paths, config, err
}

// active returns the name and the session of the login that the chosen context uses.
func (f *loginFlags) active(config *clientcmdapi.Config) (string, login.File, error) {
	name := cmp.Or(f.name, config.CurrentContext)
	user := cmp.Or(config.Contexts[name], &clientcmdapi.Context{}).AuthInfo
	session := kubeconfig.SessionOf(config.AuthInfos[user])
	if session == "" {
		return "", "", fmt.Errorf("the context %q does not come from coppice login", name)
	}
	return user, login.File(session), nil
}

// loggingIn is one run of coppice login.
type loggingIn struct {
	loginFlags
	flow                    login.Flow
	authority, ownAuthority string
	own                     access.Login
	noBrowser               bool
	timeout                 time.Duration
}

func newLoginCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "login [URL]",
		Short: "Sign in, and get a kubeconfig that renews itself",
		Long: `Sign in at the installation's identity provider, and add a context whose credentials renew themselves.
Without URL, sign in again for the current context.`,
		Example: `  coppice login https://platform.example
  coppice login https://platform.example --device    # on a machine without a browser
  coppice login                                      # when the login has ended`,
		Args: arguments(0, 1),
	}
	var l loggingIn
	l.add(command, "The `name` of the context, its cluster and its user (default: the URL's host)")
	flags := command.Flags()
	flags.BoolVar(&l.flow.Device, "device", false, "Show a code to enter in a browser on any machine")
	flags.BoolVar(&l.noBrowser, "no-browser", false, "Only print the address to open")
	flags.StringVar(&l.flow.Redirect, "redirect-url", login.DefaultRedirect, "The `URL` to which the browser comes back; port 0 is any")
	flags.StringVar(&l.authority, "certificate-authority", "", "PEM `file` of the server's authority (default: the system's)")
	flags.StringVar(&l.own.Issuer, "oidc-issuer-url", "", "The `URL` of an issuer to use in place of the installation's")
	flags.StringVar(&l.own.ClientID, "oidc-client-id", "", "The `id` of the public client at that issuer")
	flags.StringVar(&l.ownAuthority, "oidc-ca-file", "", "PEM `file` of that issuer's authority (default: the system's)")
	flags.DurationVar(&l.timeout, "timeout", 5*time.Minute, "How long to wait for you")
	command.MarkFlagsRequiredTogether("oidc-issuer-url", "oidc-client-id")
	command.RunE = func(command *cobra.Command, args []string) error {
		l.flow.Say = func(format string, args ...any) { client.Say(command.ErrOrStderr(), format, args...) }
		ctx, cancel := context.WithTimeout(command.Context(), l.timeout)
		defer cancel()
		err := l.run(ctx, command, args)
		switch {
		case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("nobody has signed in within %s: try again, perhaps with --device or a longer --timeout", l.timeout)
		case errors.Is(err, context.Canceled):
			return client.Advise(err)
		}
		return err
	}
	return command
}

func (l *loggingIn) run(ctx context.Context, command *cobra.Command, args []string) error {
	paths, config, err := l.load()
	if err != nil {
		return err
	}
	entry, err := l.entry(paths, config, args)
	if err != nil {
		return err
	}
	file := login.File(entry.Session)
	earlier, err := file.Load()
	if errors.Is(err, login.ErrEnded) {
		earlier = &login.Session{FormerContext: config.CurrentContext}
	} else if err != nil {
		return err
	}
	if len(args) == 0 && l.own.Issuer == "" && earlier.IsOwnIssuer {
		l.own = earlier.Login
	}
	at, err := l.findIssuer(ctx, entry.Cluster)
	if err != nil {
		return err
	}
	if !l.noBrowser {
		l.flow.Open = func(address string) {
			if err := login.OpenBrowser(address); err != nil {
				l.flow.Say("Cannot start a browser (%v), so open the address yourself.", err)
			}
		}
	}
	session, err := l.flow.SignIn(ctx, *at)
	if err != nil {
		return err
	}
	who, err := login.WhoAmI(ctx, entry.Cluster, session.IDToken)
	if err != nil {
		return err
	}
	session.FormerContext, session.IsOwnIssuer = earlier.FormerContext, l.own.Issuer != ""
	if err := file.Save(session); err != nil {
		return err
	}
	if err := entry.Add(paths, len(args) > 0); err != nil {
		return err
	}
	if session.RefreshToken == "" {
		l.flow.Say("The provider has sent no refresh token, so this login ends at %s.", session.ExpiresAt.Format(time.DateTime))
	}
	if !session.IsOwnIssuer {
		l.flow.Say("coppice workspaces lists where you can go.")
	}
	return result(command, "Logged in as %q, with the context %q.", who, entry.Name)
}

// entry returns what the kubeconfig will get. It fails for all that can be known before the person has signed in.
func (l *loggingIn) entry(paths []string, config *clientcmdapi.Config, args []string) (entry kubeconfig.Login, err error) {
	if len(args) == 0 {
		if entry.Name, _, err = l.active(config); err != nil || config.Clusters[entry.Name] == nil {
			return entry, errors.New("there is no login to repeat: give the server's URL, as in coppice login https://platform.example")
		}
		entry.Cluster = config.Clusters[entry.Name].DeepCopy()
	} else {
		server, err := login.ParseServer(args[0])
		if err != nil {
			return entry, err
		}
		entry.Name = cmp.Or(l.name, server.Host)
		entry.Cluster = cmp.Or(config.Clusters[entry.Name], &clientcmdapi.Cluster{}).DeepCopy()
		entry.Cluster.Server = server.String()
	}
	if l.authority != "" {
		entry.Cluster.CertificateAuthority = ""
		if entry.Cluster.CertificateAuthorityData, err = readAuthority("--certificate-authority", l.authority); err != nil {
			return entry, err
		}
	}
	file, errFile := login.NewFile(kubeconfig.First(paths), entry.Name)
	entry.Session = cmp.Or(kubeconfig.SessionOf(config.AuthInfos[entry.Name]), string(file))
	entry.Program, err = ownPath()
	return entry, cmp.Or(entry.Check(config), errFile, err)
}

func (l *loggingIn) findIssuer(ctx context.Context, cluster *clientcmdapi.Cluster) (*access.Login, error) {
	if l.own.Issuer == "" && l.ownAuthority != "" {
		return nil, errors.New("--oidc-ca-file needs --oidc-issuer-url")
	} else if l.own.Issuer == "" {
		return login.AskServer(ctx, cluster)
	}
	l.own.Scopes, l.own.OptionalScopes = []string{"openid"}, access.UsualScopes
	if l.ownAuthority == "" {
		return &l.own, nil
	}
	authority, err := readAuthority("--oidc-ca-file", l.ownAuthority)
	l.own.CertificateAuthority = string(authority)
	return &l.own, err
}

// readAuthority returns only the certificates in a file.
func readAuthority(flag, path string) ([]byte, error) {
	text, err := fileutil.ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if err := filewatch.CheckBundle(text); err != nil {
		return nil, fmt.Errorf("%s: %s: %w", flag, path, err)
	}
	return pki.CertificatesIn(text), nil
}

func newLogoutCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "logout",
		Short: "End a login, and remove it from the kubeconfig",
		Example: `  coppice logout
  coppice logout --context platform.example`,
		Args: arguments(0, 0),
	}
	var f loginFlags
	f.add(command, "The `name` of a context that uses the login (default: the current one)")
	command.RunE = func(command *cobra.Command, _ []string) error {
		paths, config, err := f.load()
		if err != nil {
			return err
		}
		name, file, err := f.active(config)
		if err != nil {
			return fmt.Errorf("%w: name one that does with --context", err)
		}
		former := ""
		if session, err := file.Load(); err == nil {
			former = session.FormerContext
		}
		unrevoked, err := file.End(command.Context())
		if err != nil {
			return err
		}
		if unrevoked != nil {
			client.Say(command.ErrOrStderr(), "Your tokens are deleted here, but the provider has not revoked them: %v", unrevoked)
		}
		if err := kubeconfig.RemoveUser(paths, name, former); err != nil {
			return err
		}
		return result(command, "Logged out of %q.", name)
	}
	return command
}

func newCredentialCommand() *cobra.Command {
	return &cobra.Command{
		Use:     kubeconfig.CredentialCommand + " FILE",
		Short:   "Print a login's token for kubectl, which runs this by itself",
		Example: "  coppice credential ~/.config/coppice/logins/5b1c09e20f3a77d1.json",
		Hidden:  true,
		Args:    arguments(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			session, err := login.File(args[0]).Fresh(command.Context())
			if session == nil {
				return err
			}
			until := session.RenewAt
			if err != nil {
				until = session.ExpiresAt
				client.Say(command.ErrOrStderr(), "Your token expires at %s, and then: %v", until.Format(time.TimeOnly), err)
			}
			return json.NewEncoder(command.OutOrStdout()).Encode(clientauthentication.ExecCredential{
				TypeMeta: metav1.TypeMeta{APIVersion: clientauthentication.SchemeGroupVersion.String(), Kind: "ExecCredential"},
				Status: &clientauthentication.ExecCredentialStatus{Token: session.IDToken,
					ExpirationTimestamp: &metav1.Time{Time: until}},
			})
		},
	}
}
