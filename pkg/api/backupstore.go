package api

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"filippo.io/age"
)

// Store is where snapshots are kept: a directory, or else a prefix in a bucket.
type Store struct {
	Dir string

	Bucket string
	// Prefix has no slash at either end.
	Prefix string
	// Endpoint, Region and Addressing are empty unless the URL gives them.
	Endpoint, Region string
	Addressing       Addressing
}

// Addressing says where a request to an S3 server names the bucket.
type Addressing string

// The styles of addressing, as the AWS CLI calls them.
const (
	AddressingPath    Addressing = "path"
	AddressingVirtual Addressing = "virtual" // in the host name
)

var (
	urlStart      = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)
	bucketPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$`)

	errStoreSecret = errors.New("the URL holds credentials; take them out, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or use the shared credentials file")
)

// ParseStore reads a directory, or a file:// or s3:// URL. Its errors never repeat the text, which may hold a secret.
func ParseStore(text string) (Store, error) {
	const forms = "write a directory, file:///DIR or s3://BUCKET/PREFIX"
	start := strings.ToLower(urlStart.FindString(text))
	switch {
	case text == "":
		return Store{}, errors.New("no store is named; " + forms)
	case start == "" && (strings.HasPrefix(text, "s3:") || strings.HasPrefix(text, "file:")):
		return Store{}, errors.New(`the URL lacks the "//" after its scheme; ` + forms)
	case start == "":
		return Store{Dir: text}, nil
	case start != "file://" && start != "s3://":
		return Store{}, fmt.Errorf("%s is not a kind of store; %s", start, forms)
	}
	// A secret key may hold slashes, which hide the user from a URL parser.
	rest, _, _ := strings.Cut(text[len(start):], "?")
	if host, _, _ := strings.Cut(rest, "/"); strings.Contains(host, "@") || strings.Contains(host, ":") && strings.Contains(rest, "@") {
		return Store{}, errStoreSecret
	}
	u, err := url.Parse(text)
	if err != nil || strings.Contains(text, "#") {
		return Store{}, errors.New(`the URL cannot be read; write "%" as %25 and "#" as %23, and no space in a bucket's name`)
	}
	if u.Scheme == "s3" {
		return parseBucket(u)
	}
	if u.Host != "" && u.Host != "localhost" || u.Path == "" || strings.Contains(text, "?") {
		return Store{}, errors.New(`the URL names no local directory; write file:///DIR, with three slashes and "?" as %3F`)
	}
	return Store{Dir: u.Path}, nil
}

func parseBucket(u *url.URL) (Store, error) {
	if !bucketPattern.MatchString(u.Host) {
		return Store{}, errors.New("the URL does not start with a bucket's name; write s3://BUCKET/PREFIX, and a server as ?endpoint=https://HOST:PORT")
	}
	query, err := url.ParseQuery(u.RawQuery)
	store := Store{Bucket: u.Host, Prefix: strings.Trim(u.Path, "/"), Endpoint: query.Get("endpoint"), Region: query.Get("region")}
	store.Addressing = Addressing(query.Get("addressing"))
	query.Del("addressing")
	query.Del("endpoint")
	query.Del("region")
	if err != nil || len(query) > 0 {
		return Store{}, errors.New("the URL has a parameter other than endpoint, region and addressing; take it out, and give credentials by AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or the shared credentials file")
	}
	if a := store.Addressing; a != "" && a != AddressingPath && a != AddressingVirtual {
		return Store{}, errors.New("the URL's addressing is unknown; write addressing=virtual for the bucket in the host name, or addressing=path")
	}
	if store.Endpoint != "" {
		if _, err := ParseS3Endpoint(store.Endpoint); err != nil {
			return Store{}, err
		}
	}
	return store, nil
}

// ParseS3Endpoint reads the address of an S3 server, which is HTTPS unless it says otherwise.
func ParseS3Endpoint(text string) (*url.URL, error) {
	if strings.Contains(text, "@") {
		return nil, errStoreSecret
	}
	if !urlStart.MatchString(text) {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return nil, errors.New("the endpoint is not a server's address; write https://HOST:PORT or http://HOST:PORT, without a path")
	}
	return u, nil
}

// ParseRecipients reads age public keys. Its errors never repeat one, which may be a private key.
func ParseRecipients(keys []string) ([]age.Recipient, error) {
	var recipients []age.Recipient
	var postQuantum int
	for i, key := range keys {
		if upper := strings.ToUpper(key); strings.Contains(upper, "AGE-SECRET-KEY-") || strings.Contains(upper, "PRIVATE KEY") {
			return nil, fmt.Errorf(`recipient %d is a private key; keep that away from the cluster, and write the public key that "age-keygen -y" prints`, i+1)
		}
		if classic, err := age.ParseX25519Recipient(key); err == nil {
			recipients = append(recipients, classic)
		} else if hybrid, err := age.ParseHybridRecipient(key); err == nil {
			recipients, postQuantum = append(recipients, hybrid), postQuantum+1
		} else {
			return nil, fmt.Errorf(`recipient %d is not an age public key; write the whole of one that starts with age1, as "age-keygen -y" prints it`, i+1)
		}
	}
	if postQuantum > 0 && postQuantum < len(keys) {
		return nil, errors.New("age cannot mix post-quantum recipients (age1pq1) with others; list one kind")
	}
	return recipients, nil
}

// S3 says how the s3:// stores are reached. Its fields stand in for environment variables, which a static pod cannot be given.
type S3 struct {
	// CABundle holds the PEM certificates that are trusted in place of the public roots.
	CABundle string `json:"caBundle,omitempty"`
	// Proxy is the URL of an HTTP or SOCKS5 proxy.
	Proxy string `json:"proxy,omitempty"`
}

// maxCABundle holds dozens of certificates. Every host's report carries the config, once a second.
const maxCABundle = 64 * KiB

// check never repeats a value, which may hold a secret.
func (s S3) check(ps *Problems) {
	const field = "backup.s3"
	switch {
	case s.CABundle == "":
	case strings.Contains(s.CABundle, "PRIVATE KEY"):
		ps.add(field+".caBundle", "holds a private key, and the config is no secret; keep only the certificates")
	case Size(len(s.CABundle)) > maxCABundle:
		ps.add(field+".caBundle", "is larger than %s; keep only the CAs of the store and the proxy", maxCABundle)
	case !x509.NewCertPool().AppendCertsFromPEM([]byte(s.CABundle)):
		ps.add(field+".caBundle", `holds no certificate; write "caBundle: |", and below it the indented text of the PEM file`)
	}
	switch u, err := url.Parse(s.Proxy); {
	case s.Proxy == "":
	case strings.Contains(s.Proxy, "@"):
		ps.add(field+".proxy", "holds credentials, and the config is no secret; take them out, and have the proxy admit the nodes by their addresses")
	case err != nil || !slices.Contains([]string{"http", "https", "socks5"}, u.Scheme) || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "":
		ps.add(field+".proxy", "is not a proxy's address; write http://HOST:PORT, or the same with https or socks5")
	}
}
