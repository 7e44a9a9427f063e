// Package webhook gives a Greeting its defaults.
package webhook

import (
	"cmp"
	"context"

	ctrl "sigs.k8s.io/controller-runtime"

	v1 "example.com/greeter/api/v1"
)

type defaulter struct{}

func Setup(manager ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(manager, &v1.Greeting{}).WithDefaulter(defaulter{}).Complete()
}

func (defaulter) Default(_ context.Context, greeting *v1.Greeting) error {
	greeting.Spec.To = cmp.Or(greeting.Spec.To, "world")
	return nil
}
