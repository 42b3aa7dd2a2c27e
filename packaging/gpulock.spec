# scripts/package builds the files, and defines `tree`, `after_install` and `package_version`.

# Leave the programs as they were built, and keep the package readable by rpm 4.11.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio

Name: gpulock
Version: %{package_version}
Release: 1
Summary: Gives each job, shell or command on a Linux node its own GPUs
License: NOASSERTION

%description
gpulock is a prolog and epilog for Grid Engine and Slurm, and a wrapper for
commands on shared machines. It has no daemon. Run "gpulock doctor" to see
what is left to set up.

%install
cp -a "%{tree}/." "%{buildroot}"

%post -f %{after_install}

%files
%defattr(-,root,root,-)
%config(noreplace) /etc/gpulock.toml
%config(noreplace) /etc/logrotate.d/gpulock
%config(noreplace) /etc/profile.d/gpulock.*
/usr/bin/gpulock*
/usr/lib/tmpfiles.d/gpulock.conf
/usr/share/bash-completion/completions/gpulock
/usr/share/fish/vendor_completions.d/gpulock.fish
/usr/share/fish/vendor_conf.d/gpulock.fish
/usr/share/gpulock
/usr/share/zsh/site-functions/_gpulock
%doc /usr/share/doc/gpulock
%doc /usr/share/man/man1/gpulock*
