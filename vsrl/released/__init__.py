"""The potentials that the paper's authors released at github.com/uclanlp/reducingbias."""
