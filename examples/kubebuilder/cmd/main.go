package main

import (
	"errors"
	"log"

	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "example.com/greeter/api/v1"
	"example.com/greeter/internal/controller"
	"example.com/greeter/internal/webhook"
)

func main() {
	ctrl.SetLogger(zap.New())
	check(v1.AddToScheme(scheme.Scheme))
	options := ctrl.Options{Metrics: metrics.Options{BindAddress: "0"}}
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	check(err)
	check(errors.Join(controller.Setup(manager), webhook.Setup(manager)))
	check(manager.Start(ctrl.SetupSignalHandler()))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
