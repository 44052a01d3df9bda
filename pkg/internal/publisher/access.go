package publisher

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// Access is a client of the Kubernetes API, built from one reading of a kubeconfig.
type Access struct {
	*hostetcd.Publisher
	REST       *rest.Config
	client     hostetcd.Client
	target     hostetcd.Config
	kubeconfig []byte
	certFile   string
	certData   []byte
	tokens     TokenFile
	// bearer is set once a token has taken over from the kubeconfig's certificate.
	bearer string
}

// Connect reads a kubeconfig. It makes no call.
func Connect(path string, tokens TokenFile, cfg *api.Cluster) (*Access, error) {
	return reconnect(nil, path, tokens, cfg)
}

// reconnect is like Connect, but returns old if the kubeconfig, the token and the target are the same.
func reconnect(old *Access, path string, tokens TokenFile, cfg *api.Cluster) (*Access, error) {
	if path == "" {
		return nil, errors.New("no kubeconfig is named by publish.kubeconfig or --kubeconfig")
	}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist yet", path)
	}
	if err != nil {
		return nil, err
	}
	a := &Access{kubeconfig: content, tokens: tokens, target: hostetcd.Config{Namespace: cfg.Publish.Namespace, Name: cfg.Publish.Name, Cluster: cfg.Name, Port: cfg.Ports.Client}}
	if old != nil && old.target == a.target && bytes.Equal(old.kubeconfig, content) && old.bearer == bearerToken(tokens, old.clientCertificate()) {
		return old, nil
	}
	a.REST, _, err = ReadKubeconfig(path)
	if err == nil {
		a.certFile, a.certData = a.REST.CertFile, a.REST.CertData
		if a.bearer = bearerToken(tokens, a.clientCertificate()); a.bearer != "" {
			a.REST = rest.AnonymousClientConfig(a.REST)
			a.REST.BearerToken = a.bearer
		}
		a.REST.QPS, a.REST.Burst, a.REST.UserAgent = 100, 200, "etcdpivot/"+version.Version
		a.client, err = hostetcd.NewClient(a.REST)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable kubeconfig: %w", path, err)
	}
	a.Publisher = hostetcd.New(a.client, a.target)
	return a, nil
}

// ReadKubeconfig reads only that file. Unlike client-go's default loader, it never falls back to a default server if the file is empty.
func ReadKubeconfig(path string) (cfg *rest.Config, namespace string, err error) {
	loaded, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, "", err
	}
	chosen := clientcmd.NewNonInteractiveClientConfig(*loaded, "", &clientcmd.ConfigOverrides{}, nil)
	if cfg, err = chosen.ClientConfig(); err == nil {
		namespace, _, err = chosen.Namespace()
	}
	// client-go's own message advises a variable that has no effect here.
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("it has no current-context that names a server")
	}
	return cfg, namespace, err
}

// Explain describes an API error in words that change only when its cause does, and adds what to do about it.
func (a *Access) Explain(err error) error {
	if _, network := errors.AsType[*url.Error](err); network {
		return fmt.Errorf("the API at %s: %w", a.REST.Host, agentapi.StableError(err))
	}
	if apierrors.IsForbidden(err) {
		return problem.PublishForbidden.New("%w", err).With(Group)
	}
	return err
}

// Group is the Kubernetes group that the rendered RBAC is bound to.
const Group = "etcdpivot:publishers"

// Right is one rule of the publisher's Role. An empty Name means any object.
type Right struct {
	Group, Resource, Name string
	Verbs                 []string
}

// Rights lists all that publishing needs, for the rendered Role and for doctor's check of it.
func Rights(name string) []Right {
	var rights []Right
	for _, r := range []Right{
		{Resource: "services", Name: name},
		{Resource: "endpoints", Name: name},
		{Group: "discovery.k8s.io", Resource: "endpointslices", Name: name},
		{Resource: "configmaps", Name: hostetcd.ConfigMapName},
	} {
		r.Verbs = []string{"get", "watch", "update", "delete"}
		// RBAC cannot limit a create to one name.
		rights = append(rights, r, Right{Group: r.Group, Resource: r.Resource, Verbs: []string{"create"}})
	}
	return append(rights, Right{Resource: "events", Verbs: []string{"create"}})
}

// TokenRight lets a host get the token that takes over when its kubeconfig's certificate ends. Publishing works without it until then.
func TokenRight(name string) Right {
	return Right{Resource: "serviceaccounts/token", Name: ServiceAccount(name), Verbs: []string{"create"}}
}
