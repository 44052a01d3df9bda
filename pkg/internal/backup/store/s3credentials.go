package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// metadataTimeout is short, since on a machine outside a cloud nothing answers.
const metadataTimeout = 3 * time.Second

// s3Credentials reads the environment, then the shared file, and otherwise asks for a role's keys when they are
// needed. The library's own provider for the file would also run programs.
func s3Credentials(transport *http.Transport, region string) (credentials.Provider, error) {
	id, secret := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")
	if id != "" && secret != "" {
		return staticKeys(id, secret, os.Getenv("AWS_SESSION_TOKEN")), nil
	}
	if id != "" || secret != "" {
		return nil, fail.Invalid.Errorf("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set; set both")
	}
	path := credentialsFile()
	profile, err := readProfile(path)
	if err != nil {
		return nil, err
	}
	id, secret = profile.Key("aws_access_key_id").Value(), profile.Key("aws_secret_access_key").Value()
	if id != "" && secret != "" {
		return staticKeys(id, secret, profile.Key("aws_session_token").Value()), nil
	}
	none := fail.Invalid.Errorf("there are no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in profile %q of %s", profile.Name(), path)

	role := &roleProvider{IAM: credentials.IAM{Region: region}}
	role.EKSIdentity.TokenFile, role.EKSIdentity.RoleARN = profile.Key("web_identity_token_file").Value(), profile.Key("role_arn").Value()
	role.EKSIdentity.RoleSessionName = profile.Key("role_session_name").Value()
	// A proxy would answer with its own role, or not at all.
	role.Client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: metadataTimeout}
	// The library picks among these in the same order, and has one field for the endpoint of each.
	switch {
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE")+role.EKSIdentity.TokenFile != "":
		role.Client, role.Endpoint = &http.Client{Transport: transport}, cmp.Or(os.Getenv("AWS_ENDPOINT_URL_STS"), os.Getenv("AWS_ENDPOINT_URL"))
		role.failure = errors.New("the web identity gave no S3 credentials; check its token file, and that its role trusts the token")
	case id+secret != "" || profile.Name() != "default":
		// A user who gave part of a key or named a profile does not intend to use the machine's role.
		return nil, none
	case os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		role.failure = errors.New("the container's role gave no S3 credentials; check the AWS_CONTAINER_* variables")
	case strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return nil, none
	default:
		role.Endpoint = strings.TrimSuffix(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
		role.failure = fmt.Errorf("%w, or give this machine a role, of which its instance metadata shows none", none)
	}
	return role, nil
}

// credentialsFile has a default even in a systemd unit, which has no HOME.
func credentialsFile() string {
	return cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), filepath.Join(cmp.Or(os.Getenv("HOME"), "/root"), ".aws", "credentials"))
}

// followedKeys chooses its provider again whenever the file has changed, because the archiver runs for longer than a key lasts.
type followedKeys struct {
	credentials.Provider
	choose func() (credentials.Provider, error)
	// content is the file's, when the provider was chosen.
	content []byte
}

func followKeys(choose func() (credentials.Provider, error)) (*followedKeys, error) {
	k := &followedKeys{choose: choose}
	return k, k.refresh()
}

func (k *followedKeys) refresh() error {
	content, _ := os.ReadFile(credentialsFile())
	if k.Provider != nil && bytes.Equal(content, k.content) {
		return nil
	}
	chosen, err := k.choose()
	if err != nil {
		return keysError{err}
	}
	k.Provider, k.content = chosen, content
	return nil
}

func (k *followedKeys) IsExpired() bool {
	content, _ := os.ReadFile(credentialsFile())
	return !bytes.Equal(content, k.content) || k.Provider.IsExpired()
}

func (k *followedKeys) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	if err := k.refresh(); err != nil {
		return credentials.Value{}, err
	}
	return k.Provider.RetrieveWithCredContext(cc)
}

func staticKeys(id, secret, token string) credentials.Provider {
	return &credentials.Static{Value: credentials.Value{AccessKeyID: id, SecretAccessKey: secret, SessionToken: token, SignerType: credentials.SignatureV4}}
}

// readProfile returns an empty profile if the file or the section is missing.
func readProfile(path string) (*ini.Section, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fail.Invalid.Errorf("%w; make it readable, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", err)
	}
	// The AWS CLI, too, takes a name in capitals, as the environment has it.
	file, err := ini.LoadSources(ini.LoadOptions{SpaceBeforeInlineComment: true, InsensitiveKeys: true}, data)
	if err != nil {
		// The parser's error quotes the line.
		return nil, fail.Invalid.Errorf(`%s cannot be parsed; write "[PROFILE]" and "NAME = VALUE" lines only`, path)
	}
	return file.Section(cmp.Or(os.Getenv("AWS_PROFILE"), "default")), nil
}

// roleProvider is the library's provider of temporary keys, with an error that names their source.
type roleProvider struct {
	credentials.IAM
	failure error
}

// keysError is a failure to get keys. It carries its own advice, which is not about the store's server.
type keysError struct{ error }

func (e keysError) Unwrap() error { return e.error }

func (p *roleProvider) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	keys, err := p.IAM.RetrieveWithCredContext(cc)
	if err != nil {
		return keys, keysError{fmt.Errorf("%w (%w)", p.failure, err)}
	}
	return keys, nil
}
