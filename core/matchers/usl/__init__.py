"""Unsupervised salience learning: Zhao, Ouyang and Wang, CVPR 2013."""
