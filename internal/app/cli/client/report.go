package client

import (
	"context"
	"net/http"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
)

// Report returns one of a workspace's reports. The parameters are names, each followed by its value.
func Report[T any](ctx context.Context, c *Client, path logicalcluster.Path, name string, parameters ...string) (*T, error) {
	request := c.Request(http.MethodGet, path, report.Path, name)
	for pair := range slices.Chunk(parameters, 2) {
		if pair[1] != "" {
			request.Param(pair[0], pair[1])
		}
	}
	return Receive[T](ctx, request)
}
