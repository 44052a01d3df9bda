package machines

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/token"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// TokenOptions describe a new token.
type TokenOptions struct {
	TTL time.Duration
	// Uses is replicas if it is zero.
	Uses   int
	Format token.Format
}

// Token is a join token as users see it. It holds no secret.
type Token struct {
	ID      string    `json:"id"`
	State   string    `json:"state"`
	Expires time.Time `json:"expires"`
	Uses    int       `json:"uses"`
	Used    int       `json:"used"`
}

func describeToken(t state.Token) Token {
	described := Token{t.ID, "Valid", t.Expires, t.Uses, t.Used}
	switch {
	case t.Revoked:
		described.State = "Revoked"
	case t.Used >= t.Uses:
		described.State = "UsedUp"
	case fault.Now().After(t.Expires):
		described.State = "Expired"
	}
	return described
}

// CreateToken returns a new token and its content. Before the install it needs no cluster, which learns of the token at its first use.
func CreateToken(ctx context.Context, c *admin.Cluster, opts TokenOptions) (Token, []byte, error) {
	_, root, err := c.OpenWithRootKey()
	if err != nil {
		return Token{}, nil, err
	}
	d := c.Bundle.State
	o, err := c.Agents.Observe(ctx)
	running := o.State.Cluster.Known()
	if running {
		d = o.State
	} else if c.Agents.Pinned() || fail.Refusal(err) {
		return Token{}, nil, cmp.Or(err, fail.Unsafe.Errorf("no host that answers has been in this bundle's cluster; name one with --join"))
	}
	terms := state.Token{ID: token.NewID(), Lineage: d.Cluster.Lineage, Expires: fault.Now().Add(opts.TTL).UTC().Round(time.Second), Uses: cmp.Or(opts.Uses, d.Config.Replicas)}
	var join []string
	for _, contact := range agentapi.Contacts(d, c.Join, "") {
		join = append(join, contact.Where)
	}
	if len(join) == 0 {
		return Token{}, nil, fail.Invalid.Errorf("the config has no address for the machines to join at; name one with --join")
	}
	text, err := token.Issue(root, &d.Config, terms, join)
	if err != nil {
		return Token{}, nil, err
	}
	content, err := token.Wrap(text, opts.Format, &d.Config)
	if err != nil {
		return Token{}, nil, err
	}
	if running {
		_, err = c.Agents.Change(ctx, change.Of(change.AddToken(terms)))
	} else {
		err = noteEarlyToken(c, terms)
	}
	return describeToken(terms), content, err
}

// noteEarlyToken lets a token be listed and revoked before the cluster has heard of it.
func noteEarlyToken(c *admin.Cluster, t state.Token) error {
	if c.Bundle.Config().Replicas == 0 {
		return fail.Unsafe.Errorf("the config has no replicas, so its list of nodes is the cluster; set replicas, and render again")
	}
	c.Report.Progress("No cluster answers yet. It will learn of the token when the first machine joins with it.")
	early, _, err := c.Bundle.TokensFile().Read()
	if err != nil {
		return fail.Invalid.Wrap(err)
	}
	return c.Bundle.TokensFile().Write(append(early, t))
}

func knownTokens(ctx context.Context, c *admin.Cluster) ([]state.Token, error) {
	early, _, err := c.Bundle.TokensFile().Read()
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	o, err := c.Agents.Observe(ctx)
	if err != nil && (c.Agents.Pinned() || len(early) == 0) {
		return nil, err
	} else if err != nil {
		c.Report.Warn("no cluster answers, so these tokens may have been used more often")
	}
	for _, t := range early {
		o.State = o.State.WithToken(o.State.Token(t), fault.Now())
	}
	return o.State.Tokens, nil
}

// Tokens lists those that are valid, and those that have ended in the last weeks.
func Tokens(ctx context.Context, c *admin.Cluster) ([]Token, error) {
	tokens, err := knownTokens(ctx, c)
	described := []Token{}
	for _, t := range tokens {
		described = append(described, describeToken(t))
	}
	return described, err
}

// RevokeToken lets no further machine join with that token. Those that have joined stay.
func RevokeToken(ctx context.Context, c *admin.Cluster, id string) (changed bool, err error) {
	tokens, err := knownTokens(ctx, c)
	if err != nil {
		return false, err
	}
	i := slices.IndexFunc(tokens, func(t state.Token) bool { return strings.EqualFold(t.ID, id) })
	if i < 0 {
		return false, fail.Invalid.Errorf(`there is no token %.20q; give an ID that "etcdpivot token list" prints`, id)
	}
	_, err = c.Agents.Change(ctx, change.Of(change.RevokeToken(tokens[i])))
	return !tokens[i].Revoked, err
}
