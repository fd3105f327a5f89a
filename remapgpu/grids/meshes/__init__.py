"""Meshes of quadrilateral elements: cubed spheres, refined meshes and planes."""
