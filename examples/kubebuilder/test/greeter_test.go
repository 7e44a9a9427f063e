// These tests get their cluster from hangartest, so a plain `go test ./test` runs them.
package test

import (
	"context"
	"errors"
	"log"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"kubehangar.io/hangartest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	server "sigs.k8s.io/controller-runtime/pkg/webhook"

	v1 "example.com/greeter/api/v1"
	"example.com/greeter/internal/controller"
	"example.com/greeter/internal/webhook"
)

var cluster *hangartest.Cluster

func TestMain(m *testing.M) {
	var err error
	cluster, err = hangartest.Start(
		"--apply=../config/crd", "--apply=../config/rbac", "--apply=../config/webhook",
		"--service-account=system/controller-manager", "--webhooks=0",
	)
	check(err)
	defer cluster.Stop()

	ctrl.SetLogger(zap.New(zap.WriteTo(os.Stdout)))
	check(v1.AddToScheme(scheme.Scheme))
	manager, err := ctrl.NewManager(cluster.Config, ctrl.Options{
		Metrics: metrics.Options{BindAddress: "0"},
		WebhookServer: server.NewServer(server.Options{
			Host: "127.0.0.1", Port: cluster.WebhookPort, CertDir: cluster.WebhookCertDir,
		}),
	})
	check(err)
	check(errors.Join(controller.Setup(manager), webhook.Setup(manager)))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go manager.Start(ctx)
	m.Run()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Both tests use the same name, which works because each begins with a clean cluster.
func greet(t *testing.T) (*WithT, client.Client, *v1.Greeting, func() (string, error)) {
	g := NewWithT(t)
	g.SetDefaultEventuallyTimeout(10 * time.Second)
	admin, err := client.New(cluster.Clean(t), client.Options{})
	g.Expect(err).NotTo(HaveOccurred())
	greeting := &v1.Greeting{ObjectMeta: metav1.ObjectMeta{Name: "first", Namespace: "default"}}
	// The webhook may not be listening yet.
	g.Eventually(func() error { return admin.Create(t.Context(), greeting) }).Should(Succeed())
	return g, admin, greeting, func() (string, error) {
		var card corev1.ConfigMap
		err := admin.Get(t.Context(), client.ObjectKeyFromObject(greeting), &card)
		return card.Data["text"], err
	}
}

func TestTheWebhookSaysWhomToGreet(t *testing.T) {
	g, _, _, text := greet(t)
	g.Eventually(text).Should(Equal("Hello, world!"))
	g.Expect(cluster.Settle()).To(Succeed())
}

func TestTheCardIsCollectedWithItsGreeting(t *testing.T) {
	g, admin, greeting, text := greet(t)
	g.Eventually(text).ShouldNot(BeEmpty())
	g.Expect(admin.Delete(t.Context(), greeting)).To(Succeed())
	g.Eventually(func() bool {
		_, err := text()
		return apierrors.IsNotFound(err)
	}).Should(BeTrue())
}
