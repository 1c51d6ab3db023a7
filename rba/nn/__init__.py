"""What both trainers share: devices, checkpoints, images, encoders and cached features."""
