ARG BARE_IMAGE
FROM $BARE_IMAGE
# The wheels stay in the image: the package-index service serves them.
COPY packages /packages
RUN python3 -m venv --without-pip /opt/dockerlanes \
 && pip --python /opt/dockerlanes install --no-index --find-links /packages/dependencies /packages/wheel/*.whl \
 && ln -s /opt/dockerlanes/bin/dockerlanes /usr/local/bin/
