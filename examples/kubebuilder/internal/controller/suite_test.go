package controller

import (
	"context"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "example.com/greeter/api/v1"
)

// This suite is written for envtest, and knows nothing of Hangar.
func TestTheCardFollowsItsGreeting(t *testing.T) {
	g := NewWithT(t)
	ctrl.SetLogger(zap.New(zap.WriteTo(os.Stdout)))
	g.Expect(v1.AddToScheme(scheme.Scheme)).To(Succeed())

	testEnv := &envtest.Environment{CRDDirectoryPaths: []string{"../../config/crd/bases"}}
	cfg, err := testEnv.Start()
	g.Expect(err).NotTo(HaveOccurred())
	defer testEnv.Stop()
	k8sClient, err := client.New(cfg, client.Options{})
	g.Expect(err).NotTo(HaveOccurred())

	options := ctrl.Options{Metrics: metrics.Options{BindAddress: "0"}}
	manager, err := ctrl.NewManager(cfg, options)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(Setup(manager)).To(Succeed())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go manager.Start(ctx)

	greeting := &v1.Greeting{ObjectMeta: metav1.ObjectMeta{GenerateName: "g-", Namespace: "default"}}
	g.Expect(k8sClient.Create(ctx, greeting)).To(Succeed())
	key := client.ObjectKeyFromObject(greeting)
	for _, name := range []string{"Ada", "Grace"} {
		patch := client.MergeFrom(greeting.DeepCopyObject().(*v1.Greeting))
		greeting.Spec.To = name
		g.Expect(k8sClient.Patch(ctx, greeting, patch)).To(Succeed())
		g.Eventually(func(g Gomega) {
			var card corev1.ConfigMap
			g.Expect(k8sClient.Get(ctx, key, &card)).To(Succeed())
			g.Expect(card.Data).To(HaveKeyWithValue("text", "Hello, "+name+"!"))
			g.Expect(k8sClient.Get(ctx, key, greeting)).To(Succeed())
			g.Expect(greeting.Status.ObservedGeneration).To(Equal(greeting.Generation))
		}, 10*time.Second, 50*time.Millisecond).Should(Succeed())
	}
}
