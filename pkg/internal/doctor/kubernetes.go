package doctor

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
)

// checkManifests covers units too. It looks for rival pods as the kubelet does, which loads every file whose name has no leading dot.
func (h Host) checkManifests(_ context.Context, f *findings) {
	h.checkInstall(f)
	cfg := h.Bundle.Config()
	entries, err := os.ReadDir(cfg.Paths.Manifests)
	if err != nil {
		return
	}
	for _, entry := range entries {
		path := filepath.Join(cfg.Paths.Manifests, entry.Name())
		var pod metav1.PartialObjectMetadata
		if !entry.Type().IsRegular() && entry.Type() != os.ModeSymlink || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if data, err := os.ReadFile(path); err != nil || yaml.Unmarshal(data, &pod) != nil || pod.Kind != "Pod" {
			continue
		}

		switch ours := slices.Contains(append(render.NodeNames[:], render.GatewayName), pod.Name); {
		case ours && (entry.Name() != pod.Name+".yaml" || cfg.Runtime != api.RuntimeStaticPod):
			f.fail(problem.RivalManifest.New("%s also defines the pod %s, and may run in its place", path, pod.Name).With(cfg.Paths.Manifests))
		case pod.Name == "etcd" || pod.Labels["component"] == "etcd":
			f.fail(problem.RivalManifest.New("%s runs another etcd, which competes for the ports", path).With(cfg.Paths.Manifests))
		}
	}
	if len(*f) == 0 {
		f.ok("nothing in %s shadows etcdpivot's pods", cfg.Paths.Manifests)
	}
}

// checkAPI treats missing access to Kubernetes as a warning, because one host with access is enough.
func (h Host) checkAPI(ctx context.Context, f *findings) {
	cfg := h.Bundle.Config()
	if !cfg.Publish.On() {
		return
	}
	const anyHost = "Nothing is needed if another host has access, or the API is still to come"
	access, err := publisher.Connect(h.Kubeconfig, h.Bundle.PublisherTokenFile(), cfg)
	if err != nil {
		f.warn(problem.NoAPIAccess.Of(err).Hinting(anyHost))
		return
	}
	if cert := access.Certificate(); cert != nil {
		checkExpiry(f, pki.KindPublisher, cert)
	}
	ctx, cancel := context.WithTimeout(ctx, 3*callTimeout)
	defer cancel()
	missing, err := missingRights(ctx, access, cfg)
	switch {
	case err != nil:
		f.warn(problem.NoAPIAccess.Of(access.Explain(err)).Hinting(anyHost))
	case len(missing) > 0:
		f.fail(problem.PublishForbidden.New("%s may not %s", h.Kubeconfig, strings.Join(missing, ", ")).With(publisher.Group))
	default:
		f.ok("%s has every right that publishing needs", h.Kubeconfig)
	}
}

func missingRights(ctx context.Context, access *publisher.Access, cfg *api.Cluster) (missing []string, err error) {
	client, err := authorizationclient.NewForConfig(access.REST)
	if err != nil {
		return nil, err
	}
	for _, right := range publisher.Rights(cfg.Publish.Name) {
		for _, verb := range right.Verbs {
			asked := &authorizationv1.ResourceAttributes{Namespace: cfg.Publish.Namespace, Group: right.Group, Resource: right.Resource, Name: right.Name, Verb: verb}
			review, err := client.SelfSubjectAccessReviews().Create(ctx,
				&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked}}, metav1.CreateOptions{})
			if err != nil {
				return nil, err
			}
			if !review.Status.Allowed {
				missing = append(missing, verb+" "+right.Resource)
			}
		}
	}
	return missing, nil
}
