package livedin

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// asProtobuf encodes a built-in object as kube-apiserver stores it.
func asProtobuf(apiVersion, kind string, obj interface{ Marshal() ([]byte, error) }) []byte {
	raw, err := obj.Marshal()
	must(err)
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: raw}).Marshal()
	must(err)
	return append([]byte("k8s\x00"), envelope...)
}

// asJSON encodes a custom resource or its definition as kube-apiserver stores it.
func asJSON[T any](obj T) []byte {
	data, err := json.Marshal(obj)
	must(err)
	return append(data, '\n')
}

// encryptionKey protects nothing: it is the same in every generated database.
var encryptionKey = sha256.Sum256([]byte("the key of the lived-in cluster"))

// encrypted gives a value the form of kube-apiserver's provider aescbc.
func encrypted(plain []byte) []byte {
	block, err := aes.NewCipher(encryptionKey[:])
	must(err)
	padding := aes.BlockSize - len(plain)%aes.BlockSize
	body := slices.Concat(plain, bytes.Repeat([]byte{byte(padding)}, padding))
	sum := sha256.Sum256(plain)
	iv := sum[:aes.BlockSize]
	cipher.NewCBCEncrypter(block, iv).CryptBlocks(body, body)
	return slices.Concat([]byte("k8s:enc:aescbc:v1:key1:"), iv, body)
}

func encryptionConfig() []byte {
	return []byte(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aescbc:
      keys:
      - name: key1
        secret: ` + base64.StdEncoding.EncodeToString(encryptionKey[:]) + `
  - identity: {}
`)
}
