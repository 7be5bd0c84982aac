package pki

import "encoding/pem"

// CertificatesIn leaves out whatever else a PEM bundle has, such as a key, so that it can be handed on.
func CertificatesIn(bundle []byte) (certificates []byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return certificates
}
