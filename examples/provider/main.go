// Provider is a small service: it gives each Database, in every workspace that
// has bound the export "databases", a Secret with a password.
//
//	kubectl apply -f examples/provider/service.yaml
//	go run ./examples/provider
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"

	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	slice := flag.String("slice", "databases", "the APIExportEndpointSlice, in the kubeconfig's workspace")
	flag.Parse()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(),
		nil).ClientConfig()
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		err = followEndpoints(ctx, config, *slice, serve)
		stop()
	}
	if err != nil {
		log.Fatal(err)
	}
}
