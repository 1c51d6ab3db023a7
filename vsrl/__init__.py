"""The imSitu and COCO CRFs: images in, a corpus folder of potentials out."""
