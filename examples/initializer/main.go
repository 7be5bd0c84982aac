// Initializer populates each new workspace of the type "project" with a
// namespace and a ConfigMap, and then lets it turn Ready.
//
//	kubectl apply -f examples/initializer/type.yaml
//	go run ./examples/initializer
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
	typeName := flag.String("type", "project", "the WorkspaceType, in the kubeconfig's workspace")
	flag.Parse()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(),
		nil).ClientConfig()
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		err = run(ctx, config, *typeName)
		stop()
	}
	if err != nil {
		log.Fatal(err)
	}
}
