package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	kubeversion "k8s.io/apimachinery/pkg/version"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/version"
)

// versions has the form that kubectl version prints.
type versions struct {
	Client kubeversion.Info  `json:"clientVersion"`
	Server *kubeversion.Info `json:"serverVersion,omitempty"`
}

func newVersionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "version",
		Short:             "Print the version of this program, and of the server",
		Example:           "  coppice version\n  coppice version --client -o json",
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := client.AddFlags(command)
	clientOnly := command.Flags().Bool("client", false, "Do not ask the server")
	format := command.Flags().StringP("output", "o", "", "Print as json or yaml")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if *format != "" && *format != "json" && *format != "yaml" {
			return errors.New("a version has no such format: use -o json or -o yaml")
		}
		found := versions{Client: version.Info}
		if !*clientOnly {
			if found.Server, err = serverVersion(command.Context(), flags); err != nil && !errors.Is(err, client.ErrNoKubeconfig) {
				client.Say(command.ErrOrStderr(), "The server's version is unknown: %v", client.Advise(err))
			}
		}
		return found.print(command, *format)
	}
	return command
}

func serverVersion(ctx context.Context, flags *client.Flags) (*kubeversion.Info, error) {
	c, err := flags.Connect()
	if err != nil {
		return nil, err
	}
	path, err := c.Current()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return client.Receive[kubeversion.Info](ctx, c.Request(http.MethodGet, path, "version"))
}

func (v versions) print(command *cobra.Command, format string) (err error) {
	text := []byte("Client Version: " + v.Client.GitVersion)
	switch {
	case format == "json":
		text, err = json.MarshalIndent(v, "", "  ")
	case format == "yaml":
		text, err = yaml.Marshal(v)
	case v.Server != nil:
		text = append(text, "\nServer Version: "+v.Server.GitVersion...)
	}
	if err != nil {
		return err
	}
	return result(command, "%s", bytes.TrimSpace(text))
}
