package pki

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/json"
	"slices"
)

// extension returns an OID under the arc that is derived from a GUID, and so needs no registration.
func extension(n int) asn1.ObjectIdentifier {
	return asn1.ObjectIdentifier{1, 2, 840, 113556, 1, 8000, 2554, 20871, 45112, 7304, 19623, 41950, 5230417, 11806342, n}
}

var (
	oidToken, oidEndorsement = extension(1), extension(2)
	// oidIssuedAt is more exact than NotBefore, so that a name can be used again within the second of its revocation.
	oidIssuedAt = extension(3)
	// oidLimits is critical, so that a server that does not know it refuses the certificate.
	oidLimits = extension(4)
)

func extensionOf(cert *x509.Certificate, oid asn1.ObjectIdentifier) []byte {
	if i := slices.IndexFunc(cert.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(oid) }); i >= 0 {
		return cert.Extensions[i].Value
	}
	return nil
}

// jsonExtension wraps the JSON in an octet string, since an extension's value must be DER.
func jsonExtension[T any](oid asn1.ObjectIdentifier, value T) pkix.Extension {
	// Neither can fail for the plain values that are passed here.
	text, _ := json.Marshal(value)
	der, _ := asn1.Marshal(text)
	return pkix.Extension{Id: oid, Critical: oid.Equal(oidLimits), Value: der}
}

// readExtension refuses an unknown field, which may be a limit that a later release has added.
func readExtension[T any](cert *x509.Certificate, oid asn1.ObjectIdentifier) (value T, err error) {
	var text []byte
	if _, err = asn1.Unmarshal(extensionOf(cert, oid), &text); err != nil {
		return value, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&value)
	return value, err
}
