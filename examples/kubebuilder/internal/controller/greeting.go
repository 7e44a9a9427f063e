// Package controller keeps a ConfigMap for each Greeting.
package controller

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "example.com/greeter/api/v1"
)

type reconciler struct{ client.Client }

func Setup(manager ctrl.Manager) error {
	c := manager.GetClient()
	return ctrl.NewControllerManagedBy(manager).
		For(&v1.Greeting{}).
		Owns(&corev1.ConfigMap{}).
		Complete(reconcile.AsReconciler(c, reconciler{c}))
}

func (r reconciler) Reconcile(ctx context.Context, greeting *v1.Greeting) (ctrl.Result, error) {
	card := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: greeting.Name, Namespace: greeting.Namespace},
	}
	_, err := ctrl.CreateOrUpdate(ctx, r, card, func() error {
		card.Data = map[string]string{"text": fmt.Sprintf("Hello, %s!", greeting.Spec.To)}
		return ctrl.SetControllerReference(greeting, card, r.Scheme())
	})
	if err != nil || greeting.Status.ObservedGeneration == greeting.Generation {
		return ctrl.Result{}, err
	}
	greeting.Status.ObservedGeneration = greeting.Generation
	return ctrl.Result{}, r.Status().Update(ctx, greeting)
}
