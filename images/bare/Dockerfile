ARG BASE_IMAGE
FROM $BASE_IMAGE
RUN useradd --create-home tester
